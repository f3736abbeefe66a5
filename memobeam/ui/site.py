"""What the page's threads share: the store, each pipeline's catalog, and the retry."""

import threading
import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from typing import Any, TypeVar

from memobeam.config import Config, load_config
from memobeam.control.catalog import Catalog
from memobeam.control.pipeline_versions import pipeline_names
from memobeam.errors import ConfigError, MemobeamError
from memobeam.ledger.book import Book
from memobeam.ledger.tally import Tally
from memobeam.project import Project
from memobeam.stores import Store, open_store

CATALOG_PATIENCE = 0.15
"""How long a page waits for the catalog, before it answers without and has the browser ask again."""
FRESH_SECONDS = 3.0
"""On a distant store every refresh is late, so the browser stops asking once it has one this recent."""

T = TypeVar("T")


def in_background(action: Callable[[], T]) -> Future[T]:
    """On a daemon thread, which an executor's are not: Ctrl-C must not wait for a long read."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(action())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True, name="memobeam-ui").start()
    return future


class Site:
    def __init__(self, config: Config) -> None:
        self.config, self.name = config, config.settings.name
        self.retry = Retry(self.project)
        self._mutex = threading.Lock()
        self._remote: Store | None = None
        self._catalogs: dict[str, Catalog] = {}
        self._refreshes: dict[str, Future[None]] = {}
        self._fresh_until: dict[str, float] = {}

    @contextmanager
    def store(self) -> Iterator[Store]:
        """A file is opened for each use, since it may have been made or replaced since the last."""
        with self._mutex:
            store = self._remote or open_store(
                self.config.settings.store.url, self.config.folder, create=False
            )
            self._remote = store if store.remote else None
        try:
            yield store
        finally:
            if not store.remote:
                store.close()

    def pipelines(self) -> list[str]:
        with self.store() as store:
            return sorted({self.name, *pipeline_names(store)})

    def project(self) -> Project:
        """From the file as it is now: a retry under the steps of an hour ago would undo later updates."""
        config = load_config(self.config.path)
        if (config.settings.name, config.settings.store) != (self.name, self.config.settings.store):
            raise ConfigError(
                f"{config.path.name} now names another pipeline or store. Restart `memobeam ui`."
            )
        return Project(config)

    def catalog(self, name: str) -> tuple[Catalog | None, bool]:
        """The latest there is, and whether the page should ask again for a later one."""
        with self._mutex:
            earlier = refresh = self._refreshes.get(name)
            if refresh is None or refresh.done():
                self._refreshes[name] = refresh = in_background(lambda: self._refresh(name))
        if wait([refresh], CATALOG_PATIENCE).done:
            refresh.result()
            return self._catalogs[name], False
        if earlier and earlier.done():
            earlier.result()
        return self._catalogs.get(name), time.monotonic() > self._fresh_until.get(name, 0)

    def _refresh(self, name: str) -> None:
        with self.store() as store:
            self._catalogs[name] = self._catalogs.get(name, Catalog()).refreshed(Book(store, name))
        self._fresh_until[name] = time.monotonic() + FRESH_SECONDS

    def close(self) -> None:
        if self._remote:
            self._remote.close()


class Retry:
    """The retry that the button started, one at a time."""

    def __init__(self, project: Callable[[], Project]) -> None:
        self._project = project
        self._starting = threading.Lock()
        self._outcome: Future[dict[str, Any]] | None = None
        self._tally = Tally()

    @property
    def is_running(self) -> bool:
        return self._outcome is not None and not self._outcome.done()

    def start(self, choose_ids: Callable[[], Collection[str] | None]) -> None:
        """`choose_ids` gives None for every dead letter."""
        with self._starting:
            if not self.is_running:
                self._tally = Tally()
                self._outcome = in_background(lambda: self._run(choose_ids()))

    def _run(self, ids: Collection[str] | None) -> dict[str, Any]:
        if ids is not None and not ids:
            raise ConfigError("Those dead letters are gone already.")
        project = self._project()
        project.on_progress = lambda tally: setattr(self, "_tally", tally)
        return project.retry(ids or (), reason="Retried from the web page")

    def wait(self) -> None:
        wait([self._outcome] if self._outcome else [])

    def state(self) -> dict[str, Any] | None:
        if self._outcome is None:
            return None
        if not self._outcome.done():
            return {
                "status": "running",
                "progress": {"done": self._tally.done, "planned": self._tally.planned},
            }
        if error := self._outcome.exception():
            is_ours = isinstance(error, MemobeamError)
            return {
                "status": "stopped",
                "reason": str(error) if is_ours else "Run `memobeam retry` to see why.",
            }
        return self._outcome.result()
