"""A source that goes through seven states, and what a target must hold after each."""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from benchmarks import corpus
from benchmarks.harness import DIMENSIONS, expect, run_memobeam
from tests.support.provider_server_answers import vector
from tests.support.provider_server_client import Counts, Provider

RUNS = [
    "First run",
    "No change",
    "10% metadata edits",
    "1% content edits",
    "10% renamed",
    "10% copied",
    "10% deleted",
]
FIRST, NO_CHANGE, METADATA, CONTENT, RENAMED, COPIED, DELETED = range(len(RUNS))
# A run touches the numbers in range(start, size, step). No record is touched twice.
TOUCHED = {METADATA: (1, 10), CONTENT: (2, 100), RENAMED: (3, 10), COPIED: (4, 10), DELETED: (5, 10)}
FILES_A_FOLDER = 1000
ONE_FILE = "all.jsonl"
MEMOBEAM_ROWS = """SELECT records.id, source, content, fields, topic, vector FROM records
    LEFT JOIN records_vectors ON key >= memobeam$key << 24 AND key < (memobeam$key + 1) << 24"""


class Row(NamedTuple):
    id: str
    source: str
    content: str
    fields: dict[str, str]
    label: str
    vector: bytes


def read_rows(folder: Path, query: str = MEMOBEAM_ROWS) -> Iterator[Row]:
    with closing(sqlite3.connect(folder / "index.db")) as database:
        for record_id, source, content, fields, label, embedding in database.execute(query):
            yield Row(record_id, source, content, json.loads(fields), label, embedding)


@dataclass
class Source:
    folder: Path
    size: int
    one_file: bool = False
    dimensions: int = DIMENSIONS

    def prepare(self, run: int) -> None:
        """Makes the edits that come before `run`."""
        if run == NO_CHANGE:
            return
        if self.one_file:
            with self._path(ONE_FILE).open("w") as file:
                for number in range(self.size):
                    file.writelines(json.dumps(record) + "\n" for _, record in self._records(number, run))
            return
        for number in self.touched(run):
            before, after = dict(self._records(number, run - 1)), dict(self._records(number, run))
            if run == RENAMED:
                self._path(*before).rename(self._path(*after))
                continue
            for name in before.keys() - after.keys():
                self._path(name).unlink()
            for name, record in after.items():
                if record != before.get(name):
                    self._path(name).write_text(json.dumps(record))

    def checked_update(self, run: int, provider: Provider) -> tuple[float, Counts]:
        """Edits, then updates the workspace around this source. Returns seconds and the counts billed."""
        self.prepare(run)
        timing, counts = run_memobeam(self.folder.parent, "update"), provider.take()
        self.check_rows("memobeam", run, read_rows(self.folder.parent))
        self.check_paid_once(run, counts)
        return timing.seconds, counts

    def touched(self, run: int) -> range:
        if run not in TOUCHED:
            return range(self.size if run == FIRST else 0)
        start, step = TOUCHED[run]
        return range(start, self.size, step)

    def check_rows(self, who: str, run: int, rows: Iterable[Row], *, only_touched: bool = False) -> None:
        """Ids are a target's primary key, so the right count of right rows is the whole answer."""
        count, touched = 0, self.touched(run)
        for row in rows:
            count += 1
            number = corpus.number_of(row.id)
            if only_touched and number not in touched:
                continue
            wanted = [
                _row(name, record, self.dimensions)
                for name, record in self._records(number, run)
                if record["id"] == row.id
            ]
            expect(f"{who}'s row after {RUNS[run]!r}", [row], wanted)
        copies, deletes = (len(self.touched(edit)) * (run >= edit) for edit in (COPIED, DELETED))
        expect(f"{who}'s count of rows after {RUNS[run]!r}", count, self.size + copies - deletes)

    def check_paid_once(self, run: int, counts: Counts) -> None:
        new_texts = len(self.touched(run)) if run in (FIRST, CONTENT) else 0
        found = counts.chat_calls, counts.texts_embedded
        expect(f"Texts classified and embedded in {RUNS[run]!r}", found, (new_texts, new_texts))

    def _records(self, number: int, run: int) -> Iterator[tuple[str, dict[str, str]]]:
        """The files and records that stem from `number` by the time of `run`."""
        edit = next((edit for edit in TOUCHED if edit <= run and number in self.touched(edit)), None)
        if run < FIRST or edit == DELETED:
            return
        record, stem = corpus.record(number), "item"
        if edit == METADATA:
            record["title"] += ", revised"
        elif edit == CONTENT:
            record["content"] += " This sentence is new."
        elif edit == RENAMED and self.one_file:
            record["id"] = f"moved-{number}"  # A line has no name but its id.
        elif edit == RENAMED:
            stem = "moved"
        elif edit == COPIED:
            yield self.name("copy", number), {**record, "id": f"copy-{number}"}
        yield self.name(stem, number), record

    def name(self, stem: str, number: int) -> str:
        return ONE_FILE if self.one_file else f"{number // FILES_A_FOLDER}/{stem}-{number}.json"

    def _path(self, name: str) -> Path:
        path = self.folder / name
        if not path.parent.exists():
            path.parent.mkdir(parents=True)
        return path


def _row(name: str, record: dict[str, str], dimensions: int) -> Row:
    record_id, content = record["id"], record["content"]
    fields = {"title": record["title"], "owner": record["owner"]}
    label = corpus.label(corpus.number_of(record_id))
    return Row(record_id, name, content, fields, label, vector(content, dimensions).tobytes())
