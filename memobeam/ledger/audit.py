"""Audit entries for operations that no commit's page describes."""

import time
from typing import TYPE_CHECKING

from memobeam.ledger.book import encode
from memobeam.ledger.model import AuditEntry
from memobeam.stores.base import Table

if TYPE_CHECKING:
    from memobeam.runtime import Runtime


def record_operation(runtime: "Runtime", summary: str, affected: int) -> None:
    """Appends one entry for the current run. A --reason comes before the summary."""
    run = runtime.recorder.begin()
    summary = ": ".join(filter(None, [run.note, summary]))
    entry = AuditEntry(run.id, run.kind, run.actor, None, time.time(), summary, affected, run.id)
    runtime.store.put_one(Table.AUDIT, runtime.book.new_page_key(run.id), encode([entry]))
