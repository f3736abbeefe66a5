"""Bytes to text: by the byte-order mark, or else by source.encoding, or else as UTF-8."""

import codecs
import io
import re
from collections.abc import Iterator
from typing import BinaryIO

from memobeam.sources.limits import MAX_RECORD, Unreadable, too_big

_MARKS = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_ANY_MARK = tuple(_MARKS)
_ESCAPED_BYTE = re.compile("[\udc80-\udcff]")
_UNMARKED_WIDE_TEXT = re.compile(rb"(?:[^\0]\0){4}|(?:\0[^\0]){4}|(?:[^\0]\0\0\0){2}|(?:\0\0\0[^\0]){2}")


def wrong_encoding(encoding: str | None) -> str:
    return (
        f"The text is not valid {encoding or 'UTF-8'}. Save the file as UTF-8. "
        'Or set source.encoding to its encoding, such as "cp1252" or "utf-16-le".'
    )


def _codec(head: bytes, encoding: str | None) -> str:
    if head.startswith(_ANY_MARK):
        return next(codec for mark, codec in _MARKS.items() if head.startswith(mark))
    # UTF-16 with no mark can be valid UTF-8, and would be read as nonsense.
    if not encoding and 0 in head[:64] and _UNMARKED_WIDE_TEXT.search(head[:64]):
        raise Unreadable(wrong_encoding(None))
    return encoding or "utf-8"


def decode(data: bytes, encoding: str | None) -> str:
    try:
        return data.decode(_codec(data, encoding))
    except UnicodeDecodeError as error:
        raise Unreadable(wrong_encoding(encoding), data.count(b"\n", 0, error.start) + 1) from None
    except UnicodeError:
        raise Unreadable(wrong_encoding(encoding)) from None


def read_whole(stream: BinaryIO, limit: int) -> bytes:
    if stream.seek(0, io.SEEK_END) > limit:
        raise Unreadable(too_big(limit))
    stream.seek(0)
    return stream.read()


def lines(stream: BinaryIO, encoding: str | None) -> Iterator[str]:
    """Each line, ending in \\n. One over MAX_RECORD is cut just past it. See `has_bad_bytes`."""
    stream.seek(0)
    codec = _codec(stream.read(64), encoding)
    stream.seek(0)
    text = io.TextIOWrapper(stream, codec, "surrogateescape")
    try:
        while line := text.readline(MAX_RECORD + 1):
            yield line
            while len(line) > MAX_RECORD and not line.endswith("\n"):
                line = text.readline(MAX_RECORD + 1)
    except UnicodeError:
        raise Unreadable(wrong_encoding(codec)) from None
    finally:
        if not stream.closed:
            text.detach()


def has_bad_bytes(line: str) -> bool:
    return not line.isascii() and _ESCAPED_BYTE.search(line) is not None
