"""Values as text for a terminal."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TextIO

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(line: str, stream: TextIO) -> str:
    """A document's escape codes must not drive the user's terminal."""
    encoding = stream.encoding or "utf-8"
    return _CONTROLS.sub("\ufffd", line).encode(encoding, "replace").decode(encoding)


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> Iterator[str]:
    cells = [
        header,
        *(
            [f"{cell:,}" if type(cell) is int else "" if cell is None else str(cell) for cell in row]
            for row in rows
        ),
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return (
        "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
        for row in cells
    )
