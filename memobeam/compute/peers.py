"""Counts the processes that call one model through this store, so that they share its rate limit."""

import threading
from contextlib import suppress
from time import time

from memobeam.errors import Stop
from memobeam.keys import digest
from memobeam.ledger.claims import Claims
from memobeam.steps import Step
from memobeam.stores.base import Table

REFRESH_SECONDS = 3.0
ACTIVE_SECONDS = 10.0


class Peers:
    def __init__(self, claims: Claims) -> None:
        self._store, self._token = claims.store, claims.token
        self._counts: dict[str, int] = {}
        self._called: dict[str, float] = {}
        self._closed = threading.Event()
        self._mutex = threading.Lock()

    def join(self, step: Step) -> None:
        if step.probe is None:
            return
        prefix = f"rate/{digest([step.definition.get('model'), step.definition.get('base_url')])}/"

        def peers() -> int:
            self._called[prefix] = time()
            return self._counts[prefix]

        with self._mutex:
            if prefix not in self._counts:
                self._refresh(prefix)
                threading.Thread(target=self._follow, args=[prefix], daemon=True).start()
            step.peers = peers

    def _follow(self, prefix: str) -> None:
        while not self._closed.wait(REFRESH_SECONDS):
            # A process that has gone quiet drops out, and leaves its share to the others.
            with self._mutex, suppress(Stop):
                if time() - self._called.get(prefix, 0) < ACTIVE_SECONDS and not self._closed.is_set():
                    self._refresh(prefix)

    def _refresh(self, prefix: str) -> None:
        own = prefix + self._token
        quiet = {
            key: time() - float(value) > ACTIVE_SECONDS
            for key, value in self._store.scan(Table.SHARES, prefix)
        }
        self._counts[prefix] = 1 + sum(not is_quiet for key, is_quiet in quiet.items() if key != own)
        gone: dict[str, bytes | None] = {key: None for key, is_quiet in quiet.items() if is_quiet}
        self._store.write({Table.SHARES: gone | {own: repr(time()).encode()}})

    def close(self) -> None:
        with self._mutex, suppress(Stop):
            self._closed.set()
            self._store.delete(Table.SHARES, [prefix + self._token for prefix in self._counts])
