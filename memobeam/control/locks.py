"""Holds several pipelines of a store still at once."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

from memobeam.ledger.book import LANES, Book
from memobeam.ledger.claims import Claims


@contextmanager
def pipelines_locked(claims: Claims, names: Iterable[str]) -> Iterator[None]:
    with ExitStack() as held:
        for book in (Book(claims.store, name) for name in names):
            book.lock_pipeline(claims)
            held.callback(claims.release, [book.lock])
        yield


@contextmanager
def rows_locked(claims: Claims, names: Iterable[str]) -> Iterator[None]:
    """Holds back the commits of streams, which take no pipeline lock."""
    with ExitStack() as held:
        for name in names:
            held.enter_context(Book(claims.store, name).lock_lanes(claims, range(LANES)))
        yield
