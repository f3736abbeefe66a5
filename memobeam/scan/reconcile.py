"""Decides, for each id of some shards, what the scan's sightings mean for its row."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

import msgspec
from msgspec import Struct

from memobeam.commit.pages import operation_of
from memobeam.keys import digest
from memobeam.ledger.book import shard_of
from memobeam.ledger.model import Position, Row
from memobeam.ledger.order import highest_ordinal, is_news, outranks
from memobeam.runtime import Runtime
from memobeam.scan.reading import Body, Sighting, decode_payload
from memobeam.scan.start import Scan
from memobeam.settings import AuditSettings
from memobeam.stores.base import Table
from memobeam.work import Failure, Work

Holders = dict[str, str]
"""The units that hold an id, each with the hash of its record there."""

UNPROVEN = ""
"""In place of a hash: the unit held the id when it could last be read in full."""
REPEATED = "repeated"
LISTED_PLACES = 5

decode_index = msgspec.msgpack.Decoder(dict[str, Holders]).decode


class Findings(Struct):
    """What the scan found for one shard of ids."""

    sightings: list[Sighting] = []
    touched: set[str] = set()
    """Units that had sightings here, and have now been read again or are gone."""


class Task(Struct, array_like=True, gc=False):
    """Work whose record, if it has one, is still encoded."""

    work: Work
    body: Body | None = None


class ShardPlan(Struct):
    shard: int
    index: bytes | None = None
    """The shard's sightings as they should be stored, if that differs from how they are."""
    tasks: list[Task] = []
    reworks: list[Row] = []
    """Streamed rows that were made by other steps than today's."""
    deletes: int = 0
    sighted: int = 0
    blind: bool = False
    """Whether it keeps rows under a folder that could not be listed."""


def reconcile(
    runtime: Runtime, scan: Scan, findings: Mapping[int, Findings], unproven: Collection[str]
) -> list[ShardPlan]:
    """Writes nothing. A thorough scan must give a run of consecutive shards."""
    book = runtime.book
    stored = book.store.get(Table.SIGHTINGS, [book.shard_key(shard) for shard in findings])
    shards = [
        _Shard(runtime, scan, shard, stored.get(book.shard_key(shard)), found, unproven)
        for shard, found in findings.items()
    ]
    if scan.thorough:
        rows = {row.id: row for row in book.rows_in(range(min(findings), max(findings) + 1))}
        by_number = {shard.plan.shard: shard for shard in shards}
        for record_id in rows:
            by_number[shard_of(record_id)].suspects.add(record_id)
    else:
        rows = book.rows(record_id for shard in shards for record_id in shard.suspects)
    return [shard.decide(rows) for shard in shards]


class _Shard:
    def __init__(
        self,
        runtime: Runtime,
        scan: Scan,
        shard: int,
        packed: bytes | None,
        findings: Findings,
        unproven: Collection[str],
    ) -> None:
        self.plan = ShardPlan(shard)
        self._runtime, self._scan, self._unproven = runtime, scan, unproven
        self._recipe = runtime.recipe.id
        self._blind = tuple(unit for unit in unproven if unit.endswith("/"))
        self._index = decode_index(packed) if packed else {}
        self._sightings: dict[str, list[Sighting]] = defaultdict(list)
        for sighting in findings.sightings:
            self._sightings[sighting.id].append(sighting)
        self._retried = {record_id for record_id in scan.retried if shard_of(record_id) == shard}
        self.plan.sighted = 0 if scan.thorough else -len(self._index)
        self._changed = self._update_index(findings.touched)
        self.suspects = self._changed | self._retried | (self._index.keys() if scan.thorough else set())

    def _is_unproven(self, unit: str) -> bool:
        if unit in self._unproven:
            return True
        is_blind = unit.startswith(self._blind)
        self.plan.blind |= is_blind
        return is_blind

    def _update_index(self, touched: set[str]) -> set[str]:
        index, thorough, changed = self._index, self._scan.thorough, set()
        affected = {
            record_id for record_id, holders in index.items() if thorough or not touched.isdisjoint(holders)
        }
        for record_id in affected | self._sightings.keys():
            before = index.get(record_id, {})
            after = {}
            for unit, record_hash in before.items():
                if not thorough and unit not in touched:
                    after[unit] = record_hash
                elif self._is_unproven(unit):
                    after[unit] = UNPROVEN
            seen: Holders = {}
            for sighting in self._sightings.get(record_id, ()):
                seen[sighting.unit] = REPEATED if sighting.unit in seen else sighting.record_hash
            after |= seen
            if after != before:
                changed.add(record_id)
                index[record_id] = after
        return changed

    def decide(self, rows: Mapping[str, Row]) -> ShardPlan:
        for record_id in sorted(self.suspects):
            row = rows.get(record_id)
            task = self._task(record_id, row)
            if self._scan.narrow and not (task and self._is_asked_for(task.work, row)):
                continue
            if task:
                self.plan.tasks.append(task)
                self.plan.deletes += bool(task.work.action == "delete" and row and row.live)
            elif row:
                self._tend_stream_row(row)
        index = {record_id: holders for record_id, holders in self._index.items() if holders}
        self.plan.sighted += len(index)
        if self._changed:
            self.plan.index = msgspec.msgpack.encode(index)
        return self.plan

    def _is_asked_for(self, work: Work, row: Row | None) -> bool:
        """Whether it is a retried record, or one that a retried unit has only now given."""
        position, last = work.position, row and (row.failing or row.seen)
        in_retried_unit = position.source in self._scan.lettered and position.source in self._scan.reread
        is_changed = not last or last.record_hash != position.record_hash
        return work.id in self._retried or (in_retried_unit and is_changed)

    def _task(self, record_id: str, row: Row | None) -> Task | None:
        holders = self._index.get(record_id, {})
        proven = {unit: record_hash for unit, record_hash in holders.items() if record_hash != UNPROVEN}
        sightings = self._sightings.get(record_id, [])
        if len(proven) > 1 or REPEATED in proven.values():
            task = Task(
                Work(
                    record_id,
                    self._position(digest(proven), min(proven), highest_ordinal(*sightings)),
                    failure=_clash(record_id, proven, sightings),
                )
            )
        elif sightings:
            task = self._sighted(sightings[0], row)
        elif proven or row is None or not _is_scanned(row):
            return None
        else:
            return self._unsighted(row, holders)
        position = task.work.position
        is_retried = record_id in self._retried and outranks(position, row.seen if row else None)
        return task if is_retried or is_news(position, row) else None

    def _sighted(self, sighting: Sighting, row: Row | None) -> Task:
        work = Work(
            sighting.id,
            self._position(sighting.record_hash, sighting.unit, sighting.ordinal),
            line=sighting.line,
        )
        if sighting.problem:
            work.failure = Failure("source", sighting.problem.error, sighting.problem.transient)
        else:
            self._runtime.steps.recall(work, row)
        return Task(work, sighting.body)

    def _unsighted(self, row: Row, holders: Holders) -> Task | None:
        last = row.failing or row.seen
        if not holders and last and last.record_hash and self._is_unproven(last.source):
            holders = self._index[row.id] = {last.source: UNPROVEN}
            self._changed.add(row.id)
        if holders:
            return (
                Task(Work(row.id, self._position("unread", min(holders)), "doubt"))
                if row.live and not row.failing
                else None
            )
        position = self._position("", "")
        is_gone = not (row.live or row.failing or (row.seen and row.seen.record_hash))
        if is_gone or not (is_news(position, row) or row.id in self._retried):
            return None
        op = row.live and operation_of(_workspace_only(self._runtime), row.live.fields)
        return Task(Work(row.id, position, "delete", op=op or None))

    def _position(self, record_hash: str, unit: str, ordinal: str | None = None) -> Position:
        return Position(record_hash, unit, self._recipe, ordinal, "scan", self._scan.started)

    def _tend_stream_row(self, row: Row) -> None:
        """A row that the scan cannot replace may still need today's steps, or be rid of a scan's failure."""
        seen, failing, holders = row.seen, row.failing, self._index.get(row.id, {})
        if seen is None or seen.origin == "scan":
            return
        if failing:
            is_current = (
                failing.record_hash in (*holders.values(), digest(holders)) or UNPROVEN in holders.values()
            )
            if failing.origin != "scan" or is_current:
                return
            self.plan.tasks.append(Task(Work(row.id, failing, "clear")))
        if row.live and seen.record_hash and seen.recipe != self._recipe:
            self.plan.reworks.append(row)


def _is_scanned(row: Row) -> bool:
    """Whether the source is where this row comes from, so that absence from it means something."""
    return all(
        position.origin == "scan" or (position.origin == "object" and not position.source.startswith("gs://"))
        for position in (row.seen, row.failing)
        if position
    )


def _workspace_only(runtime: Runtime) -> AuditSettings:
    # A removed record's fields name the last operation that wrote it, and not the one that removed it.
    return AuditSettings(workspace=runtime.config.settings.audit.workspace)


def _clash(record_id: str, holders: Holders, sightings: Iterable[Sighting]) -> Failure:
    lines = [f"{seen.unit}, line {seen.line}" if seen.line else seen.unit for seen in sightings]
    places = sorted({*lines, *(holders.keys() - {seen.unit for seen in sightings})})[:LISTED_PLACES]
    error = f"More than one record has the id {record_id!r}: {'; '.join(places)}. Give each its own id."
    # When one of several files lets go of the id, the record must be read from another that has not changed.
    return Failure(
        "source", error, key=digest(sorted(holders)), units=sorted(holders) if len(holders) > 1 else []
    )


def work_of(runtime: Runtime, work: Work, body: bytes | None) -> Work:
    if body is not None:
        payload = decode_payload(body)
        work.content, work.content_hash, work.fields = payload.content, payload.content_hash, payload.fields
        work.happened, work.op = payload.modified, operation_of(runtime.config.settings.audit, payload.fields)
    return work


def save_indexes(runtime: Runtime, plans: Iterable[ShardPlan]) -> None:
    book = runtime.book
    if indexes := {book.shard_key(plan.shard): plan.index for plan in plans if plan.index is not None}:
        book.store.write({Table.SIGHTINGS: indexes})
