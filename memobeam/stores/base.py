"""What memobeam needs of a database: ordered tables of bytes, create-if-absent, and leases."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping
from enum import StrEnum
from typing import Self

from memobeam.errors import Stop

FORMAT_VERSION = 1
LEASE_SECONDS = 10.0


class Table(StrEnum):
    """docs/store.md gives each table's keys and values."""

    MEMO = "memo"
    TEXTS = "texts"
    CLAIMS = "claims"
    BATCHES = "batches"
    PIPELINES = "pipelines"
    RECIPES = "recipes"
    UNITS = "units"
    SIGHTINGS = "sightings"
    OBJECTS = "objects"
    ROWS = "rows"
    HISTORY = "history"
    JOURNAL = "journal"
    CHANGES = "changes"
    OUTBOX = "outbox"
    AUDIT = "audit"
    LETTERS = "letters"
    REFUSALS = "refusals"
    RUNS = "runs"
    TALLIES = "tallies"
    SHARES = "shares"
    VIEWS = "views"


Writes = Mapping[Table, Mapping[str, bytes | None]]


class Store(ABC):
    """Keys are at most 400 bytes; values have any size. Safe to share between threads.

    Every failure of the database is raised as a `Stop` that names the store.
    """

    name: str
    remote: bool
    """Whether a call waits on the network, and so must stay off an event loop."""

    @abstractmethod
    def get(self, table: Table, keys: Collection[str]) -> dict[str, bytes]:
        """The values of those keys that exist."""

    @abstractmethod
    def write(self, writes: Writes) -> None:
        """Puts each value, and deletes each key whose value is None.

        A kill may leave a part of it done, but nothing of a table before all of the tables ahead of it.
        """

    @abstractmethod
    def create(self, table: Table, items: Mapping[str, bytes]) -> dict[str, bytes]:
        """Puts small values under the keys that are absent.

        Returns the keys that hold another value, with it.
        """

    @abstractmethod
    def between(
        self, table: Table, start: str, stop: str, *, reverse: bool = False, limit: int | None = None
    ) -> Iterator[tuple[str, bytes]]:
        """Entries with start <= key < stop, in key order, fetched page by page. Writing meanwhile is safe."""

    @abstractmethod
    def count(self, table: Table, prefix: str = "") -> int: ...

    @abstractmethod
    def hold_lease(self, token: str) -> None:
        """Keeps the token alive until `end_lease`, `close` or this process's death."""

    @abstractmethod
    def end_lease(self, token: str) -> None: ...

    def leave_lease(self, token: str) -> None:
        """Stops holding a token that other processes may hold too."""
        self.end_lease(token)

    @abstractmethod
    def alive(self, tokens: Collection[str]) -> set[str]:
        """Those that some process holds. A killed holder's token lapses within LEASE_SECONDS."""

    def compact(self) -> None:  # noqa: B027
        """Makes deleted values unrecoverable and gives their space back, where that takes a step."""

    @abstractmethod
    def close(self) -> None: ...

    def scan(
        self, table: Table, prefix: str = "", *, reverse: bool = False, limit: int | None = None
    ) -> Iterator[tuple[str, bytes]]:
        return self.between(table, prefix, prefix_end(prefix), reverse=reverse, limit=limit)

    def get_one(self, table: Table, key: str) -> bytes | None:
        return self.get(table, [key]).get(key)

    def put_one(self, table: Table, key: str, value: bytes) -> None:
        self.write({table: {key: value}})

    def delete(self, table: Table, keys: Collection[str]) -> None:
        if keys:
            self.write({table: dict.fromkeys(keys)})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def prefix_end(prefix: str) -> str:
    return prefix + "\U0010ffff"


def check_format(name: str, version: int) -> None:
    if version > FORMAT_VERSION:
        raise Stop(
            f"The store {name} has format {version}, and this memobeam reads up to format {FORMAT_VERSION}. "
            "Upgrade memobeam; the store is untouched."
        )
