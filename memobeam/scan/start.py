"""The start and the end of a scan, which the local driver and Dataflow's workers share.

A settled pipeline trusts its stored stamps and sightings, and looks only at what changed. A scan unsettles
it before its first write and settles it after its last. So after a kill, as after a change of settings, the
next scan is thorough: it reads every unit and every row.
"""

import time
from collections.abc import Collection, Iterable

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from memobeam.errors import ConfigError
from memobeam.keys import digest
from memobeam.ledger.book import State
from memobeam.ledger.letters import Letter, stored_letters
from memobeam.ledger.tally import Tally
from memobeam.runtime import Runtime
from memobeam.stores.base import Table
from memobeam.work import Work

READER_VERSION = 1
"""Raise it when a reader gives other records for the same bytes, so that every unit is read again."""


STREAM_SLACK = 120.0
"""Longer than a stream goes on writing after it last said so."""


class Scan(Struct):
    started: float
    thorough: bool
    records_before: int
    fewest_rows: int
    """A lower bound on the rows that there are now."""
    only: set[str] | None = None
    """The units to look at, if not all of them."""
    reread: set[str] = set()
    retried: set[str] = set()
    """Ids that are processed even if their record is as it was."""
    lettered: set[str] = set()
    """Units that have dead letters of their own."""
    replays: list[Letter] = []
    """Dead letters of the stream that are due another attempt."""

    def records_after(self, sighted: int) -> int:
        """`sighted` is the sum of the shards' plans: a change in the number of ids, or in a
        thorough scan all of them.
        """
        return sighted + (0 if self.thorough else self.records_before)

    def replayed_records(self, recipe: str) -> list[Work]:
        works = (letter.work for letter in self.replays if letter.work)
        return [replace(work, position=replace(work.position, recipe=recipe)) for work in works]


class Notified(Struct):
    """An object that a notification had read."""

    at: float
    ids: list[str]


decode_notified = msgspec.json.Decoder(Notified).decode


def settings_digest(runtime: Runtime) -> str:
    source = replace(runtime.config.settings.source, max_deletes=0.0, rescan=1.0)
    return digest([runtime.recipe.id, source, READER_VERSION])


def plan_scan(
    runtime: Runtime, state: State, only: Collection[str] | None = None, retry: Collection[str] | None = None
) -> Scan:
    """`retry` lists the ids of dead letters to attempt again; empty, it means all of them."""
    book = runtime.book
    thorough = state.settled != settings_digest(runtime)
    # A notification changes rows behind the back of the sightings.
    thorough = thorough or any(
        book.store.scan(Table.OBJECTS, objects_prefix(runtime, in_source=True), limit=1)
    )
    # So does a stream that has not been restarted since the steps changed.
    streams = {
        key.rpartition("/")[2]: float(at)
        for key, at in book.store.scan(Table.OBJECTS, streams_prefix(runtime))
    }
    thorough = thorough or any(
        at + STREAM_SLACK > state.last_thorough
        for recipe, at in streams.items()
        if recipe != runtime.recipe.id
    )
    scan = Scan(
        time.time(), thorough, state.records, 0 if thorough or streams else state.records - state.rolled_back
    )
    unknown, refused = set(retry or ()), set()
    for _, letter in stored_letters(book):
        unknown.discard(letter.id)
        scan.fewest_rows -= 1
        asked = retry is not None and (not retry or letter.id in retry)
        is_due = asked or (letter.failure.transient and only is None and retry is None)
        scan.reread.update(letter.failure.units)
        if letter.about == "unit":
            scan.lettered.add(letter.source)
        if asked and letter.failure.key:
            refused.update([letter.failure.key, *letter.failure.other_keys])
        if letter.work or letter.message:
            if is_due or (letter.work and letter.work.position.recipe != runtime.recipe.id):
                scan.replays.append(letter)
        elif is_due:
            scan.reread.add(letter.source)
            scan.retried.update([letter.id] if letter.about == "record" else [])
    if unknown:
        raise ConfigError(
            f"There is no dead letter for {', '.join(map(repr, sorted(unknown)))}. "
            "`memobeam failures` lists them."
        )
    scan.reread.discard("")
    if retry is not None:
        runtime.refusals.forget(None if not retry else refused)
    if not thorough and (only is not None or retry is not None):
        scan.only = {*(only or ()), *scan.reread}
    return scan


def streams_prefix(runtime: Runtime) -> str:
    """Under it, for each recipe, when a stream last said that it was using it."""
    return f"{runtime.book.prefix}streams/"


def source_name(runtime: Runtime) -> str:
    source = runtime.config.settings.source
    return source.path or source.table or ""


def objects_prefix(runtime: Runtime, *, in_source: bool) -> str:
    return f"{runtime.book.prefix}{'source' if in_source else 'other'}/"


def replayed_works(runtime: Runtime, scan: Scan) -> list[Work]:
    works = scan.replayed_records(runtime.recipe.id)
    if messages := [letter.message for letter in scan.replays if letter.message]:
        from memobeam.stream.messages import take_messages

        works += take_messages(runtime, messages, replay=True)[0]
    return works


def clear_replayed(runtime: Runtime, scan: Scan) -> None:
    """Once their records are stored, drops the letters of the messages that could be read this time."""
    replayed = {letter.id: letter.at for letter in scan.replays if letter.message}
    if replayed:
        letters = stored_letters(runtime.book, f"{runtime.book.prefix}message/")
        runtime.store.delete(
            Table.LETTERS, [key for key, letter in letters if replayed.get(letter.id) == letter.at]
        )


def unsettle(runtime: Runtime) -> None:
    state = runtime.book.state()
    assert state
    runtime.book.save_state(
        replace(state, settled=None, recipe=runtime.recipe.id, source=source_name(runtime))
    )


def settle(runtime: Runtime, scan: Scan, records: int, *, trusted: bool) -> None:
    book, state = runtime.book, runtime.book.state()
    assert state
    state.records = records
    state.settled = settings_digest(runtime) if trusted else None
    state.reprocessing = False
    if scan.thorough:
        state.last_thorough = scan.started
    book.save_state(state)
    clear_replayed(runtime, scan)
    if scan.thorough:
        notified = book.store.scan(Table.OBJECTS, objects_prefix(runtime, in_source=True))
        book.store.delete(
            Table.OBJECTS, [key for key, value in notified if decode_notified(value).at < scan.started]
        )


def count_unchanged(tally: Tally, held: int, letters: Iterable[Letter]) -> None:
    """A scan touches only what changed, so the rest is what remains of the `held` ids."""
    records = tally.records
    failing = sum(letter.about == "record" and not letter.work and letter.source != "" for letter in letters)
    waiting = max(0, tally.planned - tally.done)
    records.unchanged = max(0, held - (records.added + records.updated - tally.streamed) - failing - waiting)
