"""What `where` means, for every target."""

import re
from collections.abc import Mapping
from typing import Any

from memobeam.targets.base import Chunk, TargetRow
from memobeam.targets.export import json_text

OWN_KEYS = ("id", "source")
_MAY_NOT_BE_TEXT = re.compile(r"[-{0-9]|(true|false|null)\Z")


def matches(row: TargetRow, where: Mapping[str, str]) -> bool:
    return all(_equals(_value(row, key), wanted) for key, wanted in where.items())


def needles(where: Mapping[str, str]) -> list[bytes]:
    """What a matching row's JSON must hold. Looking for these is far quicker than `matches`."""
    found = []
    for wanted in where.values():
        quoted = json_text(wanted)
        if not _MAY_NOT_BE_TEXT.match(wanted):
            found.append(quoted.encode())
        elif wanted != "null" and quoted == f'"{wanted}"':  # A field that is absent counts as null.
            found.append(wanted.encode())
    return found


def chunk_text(content: str, chunk: Chunk) -> str:
    return content[chunk.start : chunk.end] if chunk.text is None else chunk.text


def _value(row: TargetRow, key: str) -> Any:
    if key in OWN_KEYS:
        return getattr(row, key)
    if key in row.values:
        value = row.values[key]
        return value["label"] if isinstance(value, dict) and "label" in value else value
    return row.fields.get(key)


def _equals(value: Any, wanted: str) -> bool:
    """A list matches if any item does. Other values are compared as they are spelled in JSON."""
    if isinstance(value, list):
        return any(_equals(item, wanted) for item in value)
    return wanted == (value if isinstance(value, str) else json_text(value))
