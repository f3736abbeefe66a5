"""One ID.processed.json for each record."""

import os
import re
import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

from msgspec import DecodeError, Struct, json

from memobeam.errors import Stop
from memobeam.keys import short_hash
from memobeam.targets.base import Hit, Target, TargetRow
from memobeam.targets.export import export_row, import_row, spaces_of

SUFFIX = ".processed.json"
# Lower case only: on macOS and Windows, "A" and "a" are one file. Windows also reserves the names of devices.
_PLAIN = re.compile(r"(?!(con|prn|aux|nul|com\d|lpt\d)(\.|\Z))[a-z0-9_][a-z0-9_.-]{0,199}")


class _Ours(Struct):
    id: str
    memobeam: dict[str, Any]


def file_name(id: str) -> str:
    if _PLAIN.fullmatch(id):
        return id + SUFFIX
    readable = re.sub(r"[^A-Za-z0-9_]+", "-", id).strip("-")[:80]
    return f"{readable or 'id'}~{short_hash(id)}{SUFFIX}"


class FilesTarget(Target):
    """A hidden folder holds the epoch, and an empty receipt for each file, by which a lost one is noticed."""

    def __init__(self, folder: Path) -> None:
        self.name = f"files:{folder}"
        self._folder = folder
        self._private = folder / ".memobeam-target"
        self._receipts = self._private / "receipts"

    def epoch(self) -> str | None:
        with self._faults(), suppress(FileNotFoundError):
            missing = set(os.listdir(self._receipts)).difference(os.listdir(self._folder))
            # Look again, since another process may have been writing while the folders were listed.
            if not any(not (self._folder / n).exists() and (self._receipts / n).exists() for n in missing):
                return (self._private / "epoch").read_text(encoding="utf-8")
        return None

    def set_epoch(self, epoch: str) -> None:
        self.prepare()
        with self._faults():
            self._replace(self._private / "epoch", epoch.encode())

    def is_empty(self) -> bool:
        with self._faults():
            return next(self._owned(), None) is None

    def prepare(self) -> None:
        with self._faults():
            self._receipts.mkdir(parents=True, exist_ok=True)

    def write(self, rows: Sequence[TargetRow], deletes: Collection[str] = ()) -> dict[str, str]:
        with self._faults():
            for row in rows:
                exported = export_row(row, vectors=True)
                if row.children:
                    exported["children"] = row.children
                exported["memobeam"] = {"spaces": spaces_of(row)}
                name = file_name(row.id)
                self._replace(self._folder / name, json.encode(exported) + b"\n")
                (self._receipts / name).touch()
            for name in map(file_name, deletes):
                (self._receipts / name).unlink(missing_ok=True)
                (self._folder / name).unlink(missing_ok=True)
        return {}

    def clear(self) -> None:
        with self._faults(), suppress(FileNotFoundError):
            (self._private / "epoch").unlink(missing_ok=True)
            for id in list(self._owned()):
                (self._folder / file_name(id)).unlink(missing_ok=True)
            # A file that was damaged no longer looks like ours, but its receipt tells.
            for name in os.listdir(self._receipts):
                (self._folder / name).unlink(missing_ok=True)
            shutil.rmtree(self._private)

    def rows(self, ids: Collection[str] | None = None, *, vectors: bool = False) -> Iterator[TargetRow]:
        with self._faults():
            for id in sorted(self._owned() if ids is None else set(ids)):
                try:
                    exported = json.decode((self._folder / file_name(id)).read_bytes())
                    spaces = exported["memobeam"]["spaces"]
                    if not vectors:
                        _drop_vectors(exported, spaces)
                    row = import_row(exported, spaces)
                except (FileNotFoundError, DecodeError, KeyError, TypeError):
                    continue  # A damaged file counts as a missing row, which `doctor` restores.
                yield row

    def search(self, step: str, space: str, vector: bytes, k: int, where: Mapping[str, str]) -> list[Hit]:
        from memobeam.targets.vectors import exact_search

        return exact_search(self.rows(vectors=True), step, space, vector, k, where)

    def compact(self) -> None:
        """Removes what killed writers left half written."""
        with self._faults():
            for path in self._private.glob("*.tmp"):
                path.unlink(missing_ok=True)

    def close(self) -> None:
        pass

    def _owned(self) -> Iterator[str]:
        """The ids of our files, in no order."""
        with suppress(FileNotFoundError), os.scandir(self._folder) as entries:
            for entry in entries:
                if entry.name.endswith(SUFFIX) and entry.is_file():
                    try:
                        id = json.decode(Path(entry).read_bytes(), type=_Ours).id
                    except (FileNotFoundError, DecodeError):
                        continue
                    if file_name(id) == entry.name:
                        yield id

    def _replace(self, path: Path, data: bytes) -> None:
        scratch = self._private / f"{uuid4().hex}.tmp"
        try:
            scratch.write_bytes(data)
            scratch.replace(path)
        except OSError:
            scratch.unlink(missing_ok=True)
            raise

    @contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Stop(
                f"Cannot use the target {self.name}: {error}. Check the folder and free space, then rerun."
            ) from error


def _drop_vectors(exported: dict[str, Any], spaces: Mapping[str, str | None]) -> None:
    for step, space in spaces.items():
        if space is not None:
            for chunk in exported["steps"][step]["chunks"]:
                del chunk["vector"]
