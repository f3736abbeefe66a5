"""Finds records in the source by id, without reading the files that are known not to hold them."""

import time
from collections import defaultdict
from collections.abc import Collection

from memobeam.keys import content_hash
from memobeam.ledger.book import Book, shard_of
from memobeam.ledger.model import Position
from memobeam.runtime import Runtime
from memobeam.scan.reconcile import decode_index
from memobeam.scan.start import Scan
from memobeam.scan.units import Stamps, compare_units, stored_shards, unit_shard
from memobeam.sources import Record
from memobeam.stores.base import Table
from memobeam.work import Work


def sighted_in(book: Book, ids: Collection[str]) -> set[str]:
    """The units that held these ids at the last scan."""
    indexes = book.store.get(Table.SIGHTINGS, {book.shard_key(shard_of(name)) for name in ids}).values()
    return {unit for index in map(decode_index, indexes) for name in ids for unit in index.get(name, ())}


def records_in_source(runtime: Runtime, ids: Collection[str]) -> list[Work]:
    source = runtime.source
    if source is None:
        return []
    listed: dict[int, Stamps] = defaultdict(dict)
    for unit, stamp in source.units():
        listed[unit_shard(unit)][unit] = stamp
    scan = Scan(
        time.time(), thorough=False, records_before=0, fewest_rows=0, reread=sighted_in(runtime.book, ids)
    )
    stored = stored_shards(runtime.book, listed)
    changes = (
        one
        for shard, stamps in listed.items()
        for one in compare_units(shard, stamps, stored.get(shard), scan)
    )
    return [
        Work(
            record.id,
            Position("", change.unit, ""),
            content=record.content,
            content_hash=content_hash(record.content),
            fields=record.fields,
        )
        for change in changes
        if change.exists
        for record in source.read(change.unit)
        if isinstance(record, Record) and record.id in ids
    ]
