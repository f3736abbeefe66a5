"""A PDF can unpack to gigabytes or crash its parser, so the parser runs in processes of its own."""

import atexit
import json
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path
from queue import LifoQueue
from subprocess import DEVNULL, PIPE, Popen
from typing import Any

from memobeam.sources.limits import MAX_PDF_MEMORY, MAX_PDF_SECONDS, MAX_RECORD, MB, TOO_LONG, Unreadable

_FAULTS = {
    "long": TOO_LONG,
    "encrypted": "The PDF is encrypted. Save a copy without the password.",
    "damaged": "The file is damaged, or is not a PDF. Export it again.",
    "blank": "The PDF has no text; it may be scanned images. Run it through OCR first.",
}
MOST_WORKERS = 4
"""Each may take up to MAX_PDF_MEMORY."""

_pools: dict[int, LifoQueue[Any]] = {}  # By process id, so that a fork does not share its parent's.


def pdf_text(data: bytes) -> str:
    """Threads that call this at once get a worker each, while there are cores for them."""
    pool = _pools.get(os.getpid()) or _pools.setdefault(os.getpid(), _new_pool())
    worker = pool.get()
    try:
        if worker is None or worker.poll() is not None:
            worker = _start()
        line = _ask(worker, data)
    finally:
        pool.put(worker)
    reply = json.loads(line)
    if "fault" in reply:
        raise Unreadable(_FAULTS[reply["fault"]])
    return reply["text"]


def _new_pool() -> LifoQueue[Any]:
    """None stands for a worker not yet started. Last in, first out, so one thread starts only one."""
    pool: LifoQueue[Any] = LifoQueue()
    for _ in range(min(os.cpu_count() or 1, MOST_WORKERS)):
        pool.put(None)
    return pool


def _ask(worker: Any, data: bytes) -> bytes:
    try:
        with suppress(BrokenPipeError):
            worker.stdin.writelines((b"%d\n" % len(data), data))
            worker.stdin.flush()
            line = worker.stdout.readline()
            if line.endswith(b"\n"):
                return line
        raise _death(worker.wait())
    except BaseException:
        _stop(worker)
        raise


def _start() -> Any:
    script = Path(__file__).with_name("pdf_worker.py")
    command = [sys.executable, "-P", script, MAX_RECORD, MAX_PDF_MEMORY, MAX_PDF_SECONDS]
    # In its own session, Ctrl-C does not reach it and pass for a bad file. It ends when its input does.
    return Popen(list(map(str, command)), stdin=PIPE, stdout=PIPE, stderr=DEVNULL, start_new_session=True)


def _stop(worker: Any) -> None:
    worker.kill()
    with suppress(BrokenPipeError), worker:
        pass  # Leaving the block closes its pipes and waits for it.


def _death(status: int) -> Unreadable:
    if status >= 0 or -status in (signal.SIGKILL, signal.SIGTERM):
        return Unreadable(
            f"The PDF reader ended with status {status}. Check free memory, and that pypdfium2 is installed.",
            transient=True,
        )
    return Unreadable(
        f"The PDF is damaged, or over the limit of {MAX_PDF_MEMORY // MB:,} MB of memory "
        f"or {MAX_PDF_SECONDS} seconds. Export it again, or split it up."
    )


@atexit.register
def _stop_at_exit() -> None:
    if pool := _pools.get(os.getpid()):
        for worker in filter(None, list(pool.queue)):
            _stop(worker)
