"""Brings the target back in line with the store: after a kill, or when it is new or lost."""

from collections.abc import Collection

import msgspec
from msgspec.structs import replace

from memobeam.batching import batched
from memobeam.commit.pages import closing_writes
from memobeam.commit.writer import letter_for, write_target
from memobeam.errors import Stop
from memobeam.keys import digest
from memobeam.ledger import runs
from memobeam.ledger.book import LANES, State, encode, lane_of
from memobeam.ledger.claims import new_token
from memobeam.ledger.copy_mark import refuse_unfinished_copy
from memobeam.ledger.letters import renew, stored_letters
from memobeam.ledger.model import Page, Row
from memobeam.ledger.tally import RecordCounts, Tally
from memobeam.ledger.texts import load_texts
from memobeam.runtime import Runtime
from memobeam.stores.base import Table
from memobeam.work import BATCH_RECORDS, Work


def recover(runtime: Runtime) -> None:
    """Finishes what killed runs left half done, and closes their reports."""
    book, store = runtime.book, runtime.store
    open_runs = runs.open_runs(book)
    alive = store.alive({run.token for run in open_runs})
    for key, value in store.scan(Table.JOURNAL, book.prefix):
        _settle_page(runtime, key, msgspec.json.decode(value, type=Page))
    for run in open_runs:
        if run.token not in alive and store.get_one(Table.RUNS, runs.open_key(book, run.id)):
            runs.end_run(book, run, runs.progress(book, run.id), interrupted=True)
    if runtime.config.settings.changes.topic:
        from memobeam.stream.outbox import send_outbox

        send_outbox(runtime)


def _settle_page(runtime: Runtime, key: str, page: Page) -> None:
    book = runtime.book
    ids = [event.id for event in page.events] + page.others
    # A living writer holds these lanes for as long as its page is in the journal.
    with book.lock_lanes(runtime.claims, set(map(lane_of, ids))):
        if book.store.get_one(Table.JOURNAL, key) is None:
            return
        rows = book.rows(ids)
        rewrite(runtime, [rows.get(record_id) or Row(record_id) for record_id in ids])
        stored = book.versions([(event.id, event.number) for event in page.events], rows)
        page.events = [
            event
            for event in page.events
            if (version := stored.get((event.id, event.number))) and version.at == page.at
        ]
        book.store.write(closing_writes(key, page, announce=bool(runtime.config.settings.changes.topic)))


def rewrite(runtime: Runtime, rows: list[Row]) -> None:
    """Copies stored rows, whose lanes the caller holds, to the target.

    One that it refuses is a dead letter.
    """
    book = runtime.book
    failures = write_target(runtime, rows)
    for row in rows:
        if row.id in failures and row.seen and not row.failing:
            letter = letter_for(stored_works(runtime, [row])[0], failures[row.id])
            renew(letter, None, runtime.recorder.begin().id)
            key = book.key(row.id)
            book.store.write(
                {
                    Table.LETTERS: {key: encode(letter)},
                    Table.ROWS: {key: encode(replace(row, failing=row.seen))},
                }
            )
            runtime.count(Tally(RecordCounts(failed=1)))


def stored_works(runtime: Runtime, rows: Collection[Row]) -> list[Work]:
    """The work that would make these rows again, under today's steps, from the text in the store."""
    texts = load_texts(runtime.store, {row.live.content_hash for row in rows if row.live})
    works = []
    for row in rows:
        assert row.seen
        work = Work(row.id, replace(row.seen, recipe=runtime.recipe.id), "delete")
        if version := row.live:
            if version.content_hash not in texts and row.seen.origin != "scan":
                raise Stop(
                    f"The store {runtime.store.name} is corrupt: it has lost the text of {row.id!r}. "
                    "Restore it, or forget that record."
                )
            work = replace(
                work,
                action="put",
                content=texts.get(version.content_hash, ""),
                content_hash=version.content_hash,
                fields=version.fields,
                previous=version if runtime.steps.may_keep else None,
            )
        works.append(work)
    return works


def target_identity(runtime: Runtime) -> str:
    # A target that holds an epoch says for itself whether it is the same one, even if it has moved.
    return "" if runtime.target.holds_epoch else digest(runtime.config.settings.target)


def needs_rebuild(runtime: Runtime, state: State | None) -> bool:
    """Raises if the target holds rows that this store knows nothing of."""
    if state is None:
        refuse_unfinished_copy(runtime.store, runtime.book.name)
    target = runtime.target
    epoch = target.epoch() if target.holds_epoch else None
    if runtime.job.reset:
        return True
    is_ours = state and (epoch is None or epoch.startswith(state.family))
    if not is_ours and not target.is_empty():
        raise Stop(
            f"The target {target.name} holds rows that the store {runtime.store.name} has no record of under "
            "the name "
            f"{runtime.book.name!r}, so their answers may have to be bought again. Restore the store, "
            "or give this "
            "pipeline its own target.url, or pass --reset to empty the target and go on."
        )
    if state is None or not state.epoch or state.target != target_identity(runtime):
        return True
    if target.holds_epoch and epoch != state.epoch:
        return True
    return target.is_empty() and any(row.live and not row.failing for row in runtime.book.rows_in())


def rebuild(runtime: Runtime, state: State) -> None:
    """Needs the pipeline's lock. The epoch is written last, so a rebuild that is cut short starts again."""
    book, target = runtime.book, runtime.target
    state.epoch = ""
    book.save_state(state)
    target.clear()
    target.prepare()
    # What the old target refused, this one may take.
    refused = {key: letter for key, letter in stored_letters(book) if letter.failure.step == "target"}
    for letter in refused.values():
        letter.failure.transient = True
    book.store.write({Table.LETTERS: {key: encode(letter) for key, letter in refused.items()}})
    with book.lock_lanes(runtime.claims, range(LANES)):
        # Clearing leaves a table that the user owns as it was, so there the removals are repeated too.
        rows = (row for row in book.rows_in() if row.live or (row.version and not target.holds_epoch))
        for some in batched(rows, BATCH_RECORDS):
            rewrite(runtime, some)
    state.epoch, state.target = f"{state.family}-{new_token()}", target_identity(runtime)
    if target.holds_epoch:
        target.set_epoch(state.epoch)
    book.save_state(state)
