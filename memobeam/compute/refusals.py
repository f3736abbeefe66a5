"""Inputs that would fail again, so that a pipeline does not send them again until its `retry`."""

from collections.abc import Collection, Mapping

from memobeam.ledger.book import Book
from memobeam.stores.base import Table


class Refusals:
    """With no book, as under `Memoize` and `try`, which no `retry` follows, it remembers nothing."""

    def __init__(self, book: Book | None) -> None:
        self._book = book
        self._any: bool | None = None

    def lookup(self, keys: Collection[str]) -> dict[str, str]:
        book = self._book
        if book is None:
            return {}
        if self._any is None:
            # Most pipelines have none, and Firestore would bill a read for each miss.
            self._any = any(book.store.scan(Table.REFUSALS, book.prefix, limit=1))
        found = book.store.get(Table.REFUSALS, [book.prefix + key for key in keys]) if self._any else {}
        return {key.removeprefix(book.prefix): error.decode() for key, error in found.items()}

    def save(self, errors: Mapping[str, str]) -> None:
        if self._book and errors:
            self._any = True
            prefix = self._book.prefix
            self._book.store.write(
                {Table.REFUSALS: {prefix + key: error.encode() for key, error in errors.items()}}
            )

    def forget(self, keys: Collection[str] | None = None) -> None:
        """With no keys given, all of the pipeline's."""
        assert self._book
        store, prefix = self._book.store, self._book.prefix
        names = (
            [key for key, _ in store.scan(Table.REFUSALS, prefix)]
            if keys is None
            else [prefix + key for key in keys]
        )
        store.delete(Table.REFUSALS, names)
