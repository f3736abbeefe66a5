from pathlib import Path

from memobeam.errors import ConfigError
from memobeam.stores.base import Store, Table
from memobeam.urls import expand, firestore_parts, redact

__all__ = ["Store", "Table", "open_store"]


def open_store(url: str, folder: Path, *, create: bool = True, vector_width: int | None = None) -> Store:
    """Without `create`, a store that does not exist yet reads as empty and stays absent.

    `vector_width` is a hint for the layout of a new store, which holds any width all the same.
    """
    if url.startswith("sqlite:"):
        from memobeam.stores.sqlite import SqliteStore

        path = folder / Path(expand(url).removeprefix("sqlite:")).expanduser()
        return SqliteStore(path, create=create, vector_width=vector_width)
    if url.startswith("firestore://"):
        from memobeam.stores.firestore import FirestoreStore

        return FirestoreStore(*firestore_parts(expand(url)), create=create)
    raise ConfigError(f"{redact(url)!r} is not a store. Use sqlite:PATH or firestore://PROJECT/NAMESPACE.")
