"""The user's cache folder, for what takes a while to make and can always be made again."""

import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from platformdirs import user_cache_path

T = TypeVar("T")


def cached(name: str, make: Callable[[], bytes], load: Callable[[bytes], T]) -> T:
    """Loads the file `name`, after making it if it is missing or does not load."""
    path = user_cache_path("memobeam") / name
    with suppress(Exception):
        return load(path.read_bytes())
    data = make()
    with suppress(OSError):  # With a read-only home, each run makes it.
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            draft = path.parent / scratch / path.name
            draft.write_bytes(data)
            os.replace(draft, path)
    return load(data)
