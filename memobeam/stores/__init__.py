from pathlib import Path

from memobeam.errors import ConfigError
from memobeam.stores.base import Store, Table
from memobeam.urls import expand, firestore_parts, redact

__all__ = ["Store", "Table", "open_store"]


def open_store(url: str, folder: Path, *, create: bool = True) -> Store:
    """Without `create`, a store that does not exist yet reads as empty and stays absent."""
    if url.startswith("sqlite:"):
        from memobeam.stores.sqlite import SqliteStore

        return SqliteStore(folder / Path(expand(url).removeprefix("sqlite:")).expanduser(), create=create)
    if url.startswith("firestore://"):
        from memobeam.stores.firestore import FirestoreStore

        return FirestoreStore(*firestore_parts(expand(url)), create=create)
    raise ConfigError(f"{redact(url)!r} is not a store. Use sqlite:PATH or firestore://PROJECT/NAMESPACE.")
