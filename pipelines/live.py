"""`update --live`: catch up, then follow the source."""

import os
import threading
import time
from collections.abc import Sequence
from pathlib import Path

from memobeam.commit.opening import open_pipeline
from memobeam.errors import Stop
from memobeam.pipelines.serving import TICK_SECONDS, check_complete, serve
from memobeam.pipelines.update import Scanner, collect
from memobeam.runtime import Runtime
from memobeam.sources import LocalSource

QUIET_MS = 40
"""An editor's save is several events: write a copy, rename the old file away, rename the copy in."""
GONE_SECONDS = 0.25
"""How long a file must stay away before it counts as removed, for the slower of those saves."""


class Changes:
    """The units that the watcher has seen change since they were last taken."""

    def __init__(self) -> None:
        self._units: set[str] = set()
        self._everything = True
        self._changed = threading.Condition()

    def add(self, units: set[str] | None) -> None:
        """None: anything may have changed."""
        with self._changed:
            self._units |= units or set()
            self._everything |= units is None
            self._changed.notify()

    def take(self, timeout: float) -> set[str] | None:
        with self._changed:
            self._changed.wait_for(lambda: self._units or self._everything, timeout)
            units = None if self._everything else self._units
            self._units, self._everything = set(), False
            return units


def follow(runtime: Runtime, stop: threading.Event, beam_args: Sequence[str] = ()) -> None:
    # Loaded now, so that the first save does not wait for it.
    import memobeam.pipelines.graph  # noqa: F401

    changes, source, interval = Changes(), runtime.source, runtime.config.settings.source.rescan
    with runtime.locked():
        open_pipeline(runtime)
    collect(runtime)
    watcher = _start_watcher(runtime, source, changes, stop) if isinstance(source, LocalSource) else None
    rescan_at = None

    def turn() -> None:
        nonlocal rescan_at
        only = changes.take(TICK_SECONDS)
        if rescan_at and time.monotonic() > rescan_at:
            only = None
        if only == set():
            return
        try:
            with runtime.locked():
                open_pipeline(runtime)
                Scanner(runtime, beam_args).scan(only)
            check_complete(runtime)
        except Stop:
            changes.add(None)
            raise
        if only is None:
            if rescan_at is None:
                runtime.tell("Level with the source. Watching for changes; Ctrl-C stops.")
            rescan_at = time.monotonic() + interval

    try:
        serve(runtime, turn, stop)
    finally:
        stop.set()
        if watcher:
            watcher.join()


def _start_watcher(
    runtime: Runtime, source: LocalSource, changes: Changes, stop: threading.Event
) -> threading.Thread:
    """Returns once the folder is watched, so that nothing falls between the first scan and the
    first event.
    """
    import watchfiles

    watching = threading.Event()

    def watch() -> None:
        try:
            for events in watchfiles.watch(
                source.root,
                watch_filter=None,
                debounce=10 * QUIET_MS,
                step=QUIET_MS,
                stop_event=stop,
                rust_timeout=100,
                yield_on_timeout=True,
                raise_interrupt=False,
                ignore_permission_denied=True,
            ):
                watching.set()
                if events:
                    changes.add(_changed_units(source, {path for _, path in events}))
        except (OSError, RuntimeError) as error:
            runtime.tell(
                f"Cannot watch {source.root} ({error}), so changes are found by the periodic rescan alone."
            )
        finally:
            watching.set()

    thread = threading.Thread(target=watch, daemon=True, name="memobeam-watcher")
    thread.start()
    watching.wait()
    return thread


def _changed_units(source: LocalSource, paths: set[str]) -> set[str] | None:
    units = {path: source.unit_of(path) for path in paths}
    # A folder that is moved or removed gives one event, with no word of the files in it.
    if any(not unit and _may_be_folder(source, path) for path, unit in units.items()):
        return None
    if not all(os.path.exists(path) for path, unit in units.items() if unit):
        time.sleep(GONE_SECONDS)
    return set(filter(None, units.values()))


def _may_be_folder(source: LocalSource, path: str) -> bool:
    """A wrong guess either way costs only time: a full scan now, or a wait for the periodic one."""
    if any(part.startswith(".") for part in Path(os.path.relpath(path, source.root)).parts):
        return False
    return os.path.isdir(path) or not (os.path.exists(path) or Path(path).suffix)
