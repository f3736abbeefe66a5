"""A settled pipeline trusts its stored stamps and sightings, and looks only at what changed.

A scan unsettles it before its first write and settles it after its last. So after a kill, as after a change
of settings, the next scan is thorough: it reads every unit and every row.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from memobeam.ledger.letters import Letter, stored_letters
from memobeam.ledger.stream_marks import clear_notified
from memobeam.ledger.tally import Tally
from memobeam.runtime import Runtime
from memobeam.scan.start import Scan, settings_digest
from memobeam.stores.base import Table


def unsettle(runtime: Runtime) -> None:
    state = runtime.book.state()
    assert state
    runtime.book.save_state(
        replace(state, settled=None, recipe=runtime.recipe.id, source=runtime.source_name)
    )


def settle(runtime: Runtime, scan: Scan, records: int, *, trusted: bool) -> None:
    _clear_replayed(runtime, scan)
    if scan.narrow:
        runtime.notes.append("Only dead letters were run. `memobeam update` brings the other records level.")
        return
    book, state = runtime.book, runtime.book.state()
    assert state
    state.records = records
    state.settled = settings_digest(runtime) if trusted else None
    state.reprocessing = False
    if scan.thorough:
        state.last_thorough = scan.started
    book.save_state(state)
    if scan.thorough:
        clear_notified(book, scan.started)


def _clear_replayed(runtime: Runtime, scan: Scan) -> None:
    """Once their records are stored, drops the letters of the messages that could be read this time."""
    replayed = {letter.id: letter.at for letter in scan.replays if letter.message}
    if replayed:
        letters = stored_letters(runtime.book, f"{runtime.book.prefix}message/")
        runtime.store.delete(
            Table.LETTERS, [key for key, letter in letters if replayed.get(letter.id) == letter.at]
        )


def count_unchanged(tally: Tally, held: int, letters: Iterable[Letter]) -> None:
    """A scan touches only what changed, so the rest is what remains of the `held` ids."""
    records = tally.records
    failing = sum(letter.about == "record" and not letter.work and letter.source != "" for letter in letters)
    waiting = max(0, tally.planned - tally.done)
    records.unchanged = max(0, held - (records.added + records.updated - tally.streamed) - failing - waiting)
