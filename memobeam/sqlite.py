"""What the SQLite store and the SQLite target share."""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from memobeam.errors import Stop

BUSY_SECONDS = 20
WAL_BYTES = 64 << 20

ADVICE = {
    "SQLITE_BUSY": "Another program holds a lock on it. Close that program and rerun.",
    "SQLITE_FULL": "Free some disk space and rerun.",
    "SQLITE_IOERR": "Check the disk and its free space, then rerun.",
    "SQLITE_CORRUPT": "It is corrupt, and was left as it is. Restore it from a copy, or move it away.",
    "SQLITE_NOTADB": "It is corrupt or not a database, and was left as it is. Restore it, or move it away.",
}


def connect(path: Path, *, create: bool, page_size: int | None = None) -> sqlite3.Connection:
    """An autocommit connection for any thread. Without `create`, a missing file is an empty database."""
    if create:
        path.parent.mkdir(parents=True, exist_ok=True)
    name = path.absolute().as_uri() if create or path.exists() else ":memory:"
    if (
        not create
        and path.exists()
        and not os.access(path.parent, os.W_OK)
        and not Path(f"{path}-wal").exists()
    ):
        name += "?immutable=1"  # Otherwise even reading it needs to make a file beside it.
    db = sqlite3.connect(name, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=True)
    if create and db.execute("PRAGMA journal_mode").fetchone()[0] != "wal":
        _switch_to_wal(db, page_size)
    db.execute("PRAGMA synchronous = NORMAL")
    db.execute("PRAGMA cache_size = -24000")
    db.execute("PRAGMA secure_delete = OFF")  # `compact` erases, and spares every other delete the writes.
    db.execute(f"PRAGMA wal_autocheckpoint = {WAL_BYTES // db.execute('PRAGMA page_size').fetchone()[0]}")
    return db


def _switch_to_wal(db: sqlite3.Connection, page_size: int | None) -> None:
    if page_size:
        db.execute(f"PRAGMA page_size = {page_size}")
    # This pragma ignores the busy timeout, and two jobs may create the file at the same moment.
    deadline = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorname != "SQLITE_BUSY" or time.monotonic() > deadline:
                raise
            time.sleep(0.02)


@contextmanager
def transaction(db: sqlite3.Connection) -> Iterator[None]:
    db.execute("BEGIN IMMEDIATE")
    with db:
        yield


def compact(db: sqlite3.Connection) -> None:
    db.execute("VACUUM")
    is_blocked = db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
    if is_blocked:
        path = db.execute("PRAGMA database_list").fetchone()[2]
        raise Stop(
            f"Another program is reading {path}, so deleted bytes are still in it. Close that and rerun."
        )


@contextmanager
def faults(name: str) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        family = "_".join(getattr(error, "sqlite_errorname", "").split("_")[:2])
        advice = ADVICE.get(family, "Check its path and permissions, then rerun.")
        raise Stop(f"Cannot use {name}: {error}. {advice}") from error
