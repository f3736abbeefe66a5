"""Which units have changed, by their stamps. They are stored by shard, so a scan reads 256 values in all."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from zlib import crc32

import msgspec
from msgspec import Struct

from memobeam.keys import digest
from memobeam.ledger.book import SHARDS, Book, encode
from memobeam.ledger.letters import Letter, renew, stored_letters, unit_prefix
from memobeam.ledger.tally import RecordCounts, Tally
from memobeam.runtime import Runtime
from memobeam.scan.start import Scan
from memobeam.sources.base import Problem, Stamp
from memobeam.stores.base import Table
from memobeam.work import Failure

Stamps = dict[str, Stamp]


class UnitShard(Struct, array_like=True):
    stamps: Stamps = {}
    shards: dict[str, bytes] = {}
    """For each unit, the shards in which it has sightings, a byte each."""


class StampsOnly(Struct, array_like=True):
    stamps: Stamps


class UnitChange(Struct, gc=False, array_like=True):
    unit: str
    stamp: Stamp
    exists: bool
    shards: bytes
    """Before the unit is read, those in which it had sightings. After, those in which it has."""
    problems: list[Problem] = []
    """Those that name no record. With any, the unit cannot prove that a record is gone."""


def unit_shard(unit: str) -> int:
    return crc32(unit.encode()) % SHARDS


def stored_shards(book: Book, shards: Iterable[int]) -> dict[int, bytes]:
    keys = {book.shard_key(shard): shard for shard in shards}
    return {keys[key]: value for key, value in book.store.get(Table.UNITS, keys).items()}


def _decode(packed: bytes | None) -> UnitShard:
    return msgspec.msgpack.decode(packed, type=UnitShard) if packed else UnitShard()


def sighted_shards(book: Book, units: Collection[str]) -> set[int]:
    """The shards in which these units have sightings."""
    stored = [_decode(packed) for packed in stored_shards(book, set(map(unit_shard, units))).values()]
    return {shard for some in stored for unit in units for shard in some.shards.get(unit, b"")}


def named_shards(scan: Scan) -> Iterable[int]:
    return range(SHARDS) if scan.only is None else {unit_shard(unit) for unit in scan.only}


def compare_units(shard: int, listed: Stamps, packed: bytes | None, scan: Scan) -> list[UnitChange]:
    """The units of one shard that must be read, and those that are gone."""
    stamps = msgspec.msgpack.decode(packed, type=StampsOnly).stamps if packed else {}
    lettered = [
        unit
        for unit in scan.lettered
        if unit not in listed and unit not in stamps and unit_shard(unit) == shard
    ]
    if (
        listed == stamps
        and not (scan.thorough or lettered or None in listed.values())
        and scan.reread.isdisjoint(listed)
    ):
        return []
    shards = _decode(packed).shards
    changes = [
        UnitChange(unit, stamp, True, shards.get(unit, b""))
        for unit, stamp in listed.items()
        if scan.thorough or stamp is None or stamp != stamps.get(unit) or unit in scan.reread
    ]
    gone = [*(stamps.keys() - listed.keys()), *lettered]
    return changes + [
        UnitChange(unit, None, False, shards.get(unit, b""))
        for unit in gone
        if scan.only is None or unit in scan.only
    ]


def save_units(runtime: Runtime, changes: Mapping[int, Iterable[UnitChange]], scan: Scan) -> list[Letter]:
    """Stores what was learned of units, by shard, and returns their dead letters."""
    book, stored = runtime.book, stored_shards(runtime.book, changes)
    writes: dict[str, bytes | None] = {}
    letters = []
    for shard, shard_changes in changes.items():
        units = _decode(stored.get(shard))
        for change in shard_changes:
            if change.exists:
                units.stamps[change.unit], units.shards[change.unit] = change.stamp, change.shards
            elif change.unit in units.stamps:
                del units.stamps[change.unit], units.shards[change.unit]
            if change.problems or change.unit in scan.lettered:
                letters += _replace_letters(runtime, change)
        if (packed := msgspec.msgpack.encode(units)) != stored.get(shard):
            writes[book.shard_key(shard)] = packed if units.stamps else None
    book.store.write({Table.UNITS: writes})
    return letters


def unit_letters(book: Book, change: UnitChange) -> dict[str, Letter]:
    """Keyed by cause and not by line, so that a line that has only moved is not a new failure."""
    repeats: Counter[str] = Counter()
    letters = {}
    for problem in change.problems:
        repeats[problem.error] += 1
        key = unit_prefix(book, change.unit) + digest([problem.error, repeats[problem.error]])
        name = change.unit if problem.line is None else f"{change.unit}:{problem.line}"
        letters[key] = Letter(
            name, change.unit, Failure("source", problem.error, problem.transient), problem.line, about="unit"
        )
    return letters


def _replace_letters(runtime: Runtime, change: UnitChange) -> list[Letter]:
    book = runtime.book
    earlier = dict(stored_letters(book, unit_prefix(book, change.unit)))
    letters, run = unit_letters(book, change), runtime.recorder.begin()
    new = sum(
        renew(letter, earlier.get(key), run.id) or run.kind == "retry" for key, letter in letters.items()
    )
    book.store.write(
        {Table.LETTERS: dict.fromkeys(earlier) | {key: encode(letter) for key, letter in letters.items()}}
    )
    runtime.count(Tally(RecordCounts(failed=new)))
    return list(letters.values())
