"""A PDF can unpack to gigabytes or crash its parser, so the parser runs in a process of its own."""

import atexit
import json
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from threading import Lock
from typing import Any

from memobeam.sources.limits import MAX_PDF_MEMORY, MAX_PDF_SECONDS, MAX_RECORD, MB, TOO_LONG, Unreadable

_FAULTS = {
    "long": TOO_LONG,
    "encrypted": "The PDF is encrypted. Save a copy without the password.",
    "damaged": "The file is damaged, or is not a PDF. Export it again.",
    "blank": "The PDF has no text; it may be scanned images. Run it through OCR first.",
}
_lock = Lock()
_workers: dict[int, Any] = {}  # By process id, so that a fork does not share its parent's.


def pdf_text(data: bytes) -> str:
    with _lock:
        worker = _workers.pop(os.getpid(), None)
        if worker is None or worker.poll() is not None:
            worker = _start()
        line = b""
        try:
            with suppress(BrokenPipeError):
                worker.stdin.writelines((b"%d\n" % len(data), data))
                worker.stdin.flush()
                line = worker.stdout.readline()
        except BaseException:
            _stop(worker)
            raise
        if not line.endswith(b"\n"):
            worker.wait()
            _stop(worker)
            raise _death(worker.returncode)
        _workers[os.getpid()] = worker
    reply = json.loads(line)
    if "fault" in reply:
        raise Unreadable(_FAULTS[reply["fault"]])
    return reply["text"]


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
    if worker := _workers.pop(os.getpid(), None):
        _stop(worker)
