"""Dead letters: what could not be processed, where it is, and why."""

import base64
import time
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from memobeam.keys import short_hash
from memobeam.ledger.book import Book
from memobeam.stores.base import Table
from memobeam.work import Failure, Work


class Message(Struct, gc=False):
    """A stream message, as it was published."""

    id: str
    data: bytes
    attributes: dict[str, str]
    published: float


class Letter(Struct, omit_defaults=True):
    id: str
    source: str
    failure: Failure
    line: int | None = None
    attempts: int = 1
    run: str = ""
    at: float = 0.0
    about: str = "record"
    """Or "unit", for a part of a file that names no record; or "message", for one that cannot be read."""
    work: Work | None = None
    """A streamed record, which no scan can read again."""
    message: Message | None = None


def unit_prefix(book: Book, unit: str) -> str:
    return f"{book.prefix}unit/{short_hash(unit)}/"


def message_key(book: Book, name: str) -> str:
    return f"{book.prefix}message/{short_hash(name)}"


def decode_letter(value: bytes) -> Letter:
    return msgspec.json.decode(value, type=Letter)


def stored_letters(book: Book, prefix: str | None = None) -> Iterator[tuple[str, Letter]]:
    return (
        (key, decode_letter(value)) for key, value in book.store.scan(Table.LETTERS, prefix or book.prefix)
    )


def renew(letter: Letter, earlier: Letter | None, run: str) -> bool:
    """Returns whether the fault is a new one. If not, the count of attempts carries on."""
    letter.run, letter.at = run, time.time()
    if earlier is None or _cause(earlier.failure) != _cause(letter.failure):
        return True
    letter.attempts = earlier.attempts + letter.failure.tried
    return False


def _cause(failure: Failure) -> tuple[str, str]:
    # A provider's message may hold a request id, which differs each time.
    return failure.step, failure.key or failure.error


def describe(letter: Letter) -> dict[str, Any]:
    place = letter.source if letter.line is None else f"{letter.source}, line {letter.line}"
    shown: dict[str, Any] = {
        "id": letter.id,
        "source": letter.source,
        "line": letter.line,
        "step": letter.failure.step,
        "error": f"{place}: {letter.failure.error}"
        if letter.failure.step == "source"
        else letter.failure.error,
        "attempts": letter.attempts,
        "transient": letter.failure.transient,
        "run": letter.run,
    }
    if letter.message:
        shown |= {
            "payload": base64.b64encode(letter.message.data).decode(),
            "attributes": letter.message.attributes,
        }
    return shown
