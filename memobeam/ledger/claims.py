"""Exclusive claims on names, across threads, processes and machines. A claim ends with its holder's lease."""

import random
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from uuid import uuid4

from memobeam.errors import Stop
from memobeam.stores.base import Store, Table

BATCH_HOLDER = "batch-"
"""Claims of a provider batch need no process: they last while its intent is stored."""


def new_token() -> str:
    return uuid4().hex[:16]


def has_pending_batch(store: Store) -> bool:
    return any(store.scan(Table.BATCHES, BATCH_HOLDER, limit=1))


class Claims:
    def __init__(self, store: Store, token: str | None = None) -> None:
        self.store = store
        self.token = token or new_token()
        self._leased = False
        self._unreleased: set[str] = set()

    def hold_lease(self) -> None:
        if not self._leased:
            self.store.hold_lease(self.token)
            self._leased = True

    def acquire(self, names: Collection[str], holder: str | None = None) -> dict[str, str]:
        """Claims those that are free. Returns the others, each with its holder."""
        self.hold_lease()
        if self._unreleased:
            self.release([])
        holder = holder or f"{self.token}#{new_token()}"
        created = self.store.create(Table.CLAIMS, dict.fromkeys(names, holder.encode()))
        taken = {name: value.decode() for name, value in created.items()}
        living = self.living(set(taken.values()))
        if abandoned := {name: other for name, other in taken.items() if other not in living}:
            for name in self._take_over(abandoned, holder):
                del taken[name]
        return taken

    def living(self, holders: set[str]) -> set[str]:
        if not holders:
            return holders
        batches = {holder for holder in holders if holder.startswith(BATCH_HOLDER)}
        tokens = self.store.alive({holder.partition("#")[0] for holder in holders - batches})
        tokens |= set(self.store.get(Table.BATCHES, batches))
        return {holder for holder in holders if holder.partition("#")[0] in tokens}

    def _take_over(self, abandoned: dict[str, str], holder: str) -> list[str]:
        # Overwriting is not exclusive, so first win a claim on succeeding this very holder.
        successors = {f"{name}/{other}": name for name, other in abandoned.items()}
        won = successors.keys() - self.acquire(successors, holder).keys()
        current = self.store.get(Table.CLAIMS, [successors[successor] for successor in won])
        ours = [name for name, value in current.items() if value.decode() == abandoned[name]]
        self.store.write({Table.CLAIMS: dict.fromkeys(ours, holder.encode())})
        self.release(won)
        return ours

    def release(self, names: Collection[str]) -> None:
        names, self._unreleased = {*names, *self._unreleased}, set()
        try:
            self.store.delete(Table.CLAIMS, names)
        except Stop:
            self.release_later(names)
            raise

    def release_later(self, names: Collection[str]) -> None:
        """For when the store is away. Our lease keeps these alive, so they would block others for good."""
        self._unreleased.update(names)

    def acquire_all(
        self, names: Collection[str], patience: float, busy: str, holder: str | None = None
    ) -> None:
        """Waits for all of the names at once, holding none meanwhile, so that waiters cannot deadlock."""
        deadline = time.monotonic() + patience
        while taken := self.acquire(names, holder):
            self.release(set(names) - taken.keys())
            if time.monotonic() > deadline:
                raise Stop(busy)
            time.sleep(random.uniform(0.01, 0.3 if self.store.remote else 0.05))

    @contextmanager
    def holding(self, names: Collection[str], patience: float, busy: str) -> Iterator[None]:
        self.acquire_all(names, patience, busy)
        try:
            yield
        finally:
            self.release(names)

    def close(self) -> None:
        if self._leased:
            self.store.end_lease(self.token)
