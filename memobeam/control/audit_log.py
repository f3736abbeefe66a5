"""Audit entries, added up from the parts that each commit stored."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from typing import Any

import msgspec
from msgspec.structs import asdict

from memobeam.config import nearest
from memobeam.control.feed import run_of
from memobeam.control.run_reports import stored_runs
from memobeam.control.wording import describe_counts
from memobeam.errors import ConfigError
from memobeam.ledger.book import Book
from memobeam.ledger.model import AuditEntry
from memobeam.ledger.runs import timestamp
from memobeam.stores.base import Table, prefix_end

PAGES_PER_READ = 100
_decode = msgspec.json.Decoder(list[AuditEntry]).decode


def audit_log(book: Book, where: Mapping[str, str], from_run: str = "") -> Iterator[dict[str, Any]]:
    """Newest first, from that run back. It reads no further than the caller takes."""
    for name in where.keys() - set(AuditEntry.__struct_fields__):
        raise ConfigError(f"An audit entry has no {name!r}. {nearest(name, AuditEntry.__struct_fields__)}")
    for _, pages in groupby(_pages(book, prefix_end(book.prefix + from_run)), lambda page: run_of(page[0])):
        entries = _added_up(part for _, value in pages for part in _decode(value))
        for entry in entries:
            if all(str(getattr(entry, name)) == wanted for name, wanted in where.items()):
                summary = entry.op_summary or _plain_summary(book, entry, is_whole_run=len(entries) == 1)
                yield asdict(entry) | {"occurred_at": timestamp(entry.occurred_at), "op_summary": summary}


def _pages(book: Book, stop: str) -> Iterator[tuple[str, bytes]]:
    while pages := list(
        book.store.between(Table.AUDIT, book.prefix, stop, reverse=True, limit=PAGES_PER_READ)
    ):
        yield from pages
        stop = pages[-1][0]


def _added_up(parts: Iterable[AuditEntry]) -> list[AuditEntry]:
    entries: dict[tuple[str, str, str | None], AuditEntry] = {}
    for part in parts:
        entry = entries.setdefault((part.op_id, part.actor_id, part.workspace_id), part)
        if entry is not part:
            entry.affected_record_count += part.affected_record_count
            entry.op_summary = entry.op_summary or part.op_summary
    return list(entries.values())


def _plain_summary(book: Book, entry: AuditEntry, *, is_whole_run: bool) -> str:
    count = entry.affected_record_count
    if is_whole_run and (run := stored_runs(book, [entry.run]).get(entry.run)):
        records = run.tally.records
        # An open or killed run may not have stored all of its counts.
        if count and count == records.added + records.updated + records.deleted:
            return describe_counts(asdict(records))
    return f"{count:,} record{'s' * (count != 1)} changed"
