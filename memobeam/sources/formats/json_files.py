""".json and .jsonl."""

import json
from collections.abc import Iterator
from typing import Any, BinaryIO

import msgspec

from memobeam.sources.base import Problem
from memobeam.sources.decoding import decode, has_bad_bytes, lines, read_whole, wrong_encoding
from memobeam.sources.formats import Options
from memobeam.sources.limits import MAX_RECORD, MAX_WHOLE_FILE, TOO_DEEP, TOO_LONG, Unreadable
from memobeam.sources.records import Row

_decode_strictly = msgspec.json.Decoder().decode
# Python's own writer emits NaN and lone surrogates, and people type tabs into strings.
_decode_leniently = json.JSONDecoder(strict=False).decode
_BLANK = " \t\r\n\ufeff\x1a"


def parse_json(text: str) -> Any:
    try:
        try:
            return _decode_strictly(text)
        except msgspec.DecodeError:
            return _decode_leniently(text.rstrip(_BLANK).lstrip("\ufeff"))
    except json.JSONDecodeError as error:
        cause = f"{error.msg.removesuffix(' at')} at column {error.colno}"
        advice = "Name a file of one record a line .jsonl." if error.msg == "Extra data" else "Correct it."
        raise Unreadable(f"This is not valid JSON: {cause}. {advice}", error.lineno) from None
    except RecursionError:
        raise Unreadable(TOO_DEEP) from None
    except ValueError:
        raise Unreadable("A number has too many digits. Put it in quotes.") from None


def read_json(stream: BinaryIO, options: Options) -> Iterator[Row | Problem]:
    text = decode(read_whole(stream, MAX_WHOLE_FILE), options.settings.encoding)
    if not text or text.isspace():
        raise Unreadable("The file is empty. Write [] in it for no records, or delete it.")
    value, size = parse_json(text), len(text)
    del text
    if isinstance(value, dict):
        yield Row(value, whole_file=True) if size <= MAX_RECORD else Problem(TOO_LONG)
    elif isinstance(value, list):
        for number, item in enumerate(value, 1):
            if not isinstance(item, dict):
                yield Problem(f"Item {number} of the array is not an object. Write it as {{...}}.")
            else:
                yield Row(item)
    else:
        raise Unreadable("The file holds no record. Write a JSON object, or an array of objects.")


def read_json_lines(stream: BinaryIO, options: Options) -> Iterator[Row | Problem]:
    encoding = options.settings.encoding
    for number, line in enumerate(lines(stream, encoding), 1):
        if len(line) > MAX_RECORD:
            yield Problem(TOO_LONG, number)
        elif has_bad_bytes(line):
            yield Problem(wrong_encoding(encoding), number)
        elif line.strip(_BLANK):
            yield _line_row(line, number)


def _line_row(line: str, number: int) -> Row | Problem:
    try:
        value = parse_json(line)
    except Unreadable as fault:
        return Problem(fault.error, number)
    if isinstance(value, dict):
        return Row(value, number)
    return Problem(
        "The line is not a JSON object. Write one {...} a line, or name an array's file .json.", number
    )
