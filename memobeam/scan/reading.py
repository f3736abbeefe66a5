"""Reads a changed unit into sightings: which ids it holds, and in what state."""

from collections.abc import Callable, Iterable, Iterator

import msgspec
from msgspec import Struct

from memobeam.keys import content_hash, digest
from memobeam.ledger.book import SHARDS, shard_of
from memobeam.scan.guards import Census
from memobeam.scan.units import UnitChange
from memobeam.sources.base import Problem, Record, Source

EVERY_SHARD = bytes(range(SHARDS))

Body = bytes | tuple[int, int]
"""An encoded `Payload`; or, in a local run, where to find it in the spool."""


class Payload(Struct, array_like=True, gc=False):
    content: str
    content_hash: str
    fields: dict[str, object]
    modified: float | None


class Sighting(Struct, array_like=True, gc=False, omit_defaults=True):
    id: str
    unit: str
    record_hash: str
    line: int | None
    body: Body | None
    ordinal: str | None = None
    problem: Problem | None = None


encode_payload = msgspec.json.Encoder().encode
decode_payload = msgspec.json.Decoder(Payload).decode


def record_hashes(record: Record) -> tuple[str, str]:
    """Of the content alone, and of all that a row shows or is ordered by."""
    of_content = content_hash(record.content)
    return of_content, digest([of_content, record.fields, record.ordinal])


def read_unit(
    source: Source,
    change: UnitChange,
    found: Iterable[Record | Problem],
    keep: Callable[[bytes], Body],
    census: Census,
) -> Iterator[tuple[int, Sighting]]:
    """Yields each sighting with its shard, and leaves in `change` what to store of the unit."""
    shards = set()
    modified = None
    for item in found:
        census.note(item)
        if isinstance(item, Record):
            modified = modified or source.modified(change.unit)
            of_content, of_record = record_hashes(item)
            body = keep(encode_payload(Payload(item.content, of_content, item.fields, modified)))
            sighting = Sighting(item.id, change.unit, of_record, item.line, body, item.ordinal)
        elif item.id is None:
            change.problems.append(item)
            continue
        else:
            sighting = Sighting(item.id, change.unit, digest(item.error), item.line, None, problem=item)
        shard = shard_of(sighting.id)
        shards.add(shard)
        yield shard, sighting
    # A unit with problems keeps its earlier sightings, and after a kill there is no telling where those are.
    change.shards = EVERY_SHARD if change.problems else bytes(sorted(shards))
    if any(problem.transient for problem in change.problems):
        change.stamp = None
