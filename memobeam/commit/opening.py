"""What every writer does first: read the pipeline's state, and make the target fit to write to."""

import time

from memobeam.commit.repair import needs_rebuild, rebuild, recover
from memobeam.ledger.book import State
from memobeam.ledger.claims import new_token
from memobeam.runtime import Runtime

REJOIN_SECONDS = 30.0


def open_pipeline(runtime: Runtime) -> State:
    """Needs the pipeline's lock."""
    book, stored = runtime.book, runtime.book.state()
    with runtime.target_mutex:
        is_lost = needs_rebuild(runtime, stored)
        state = stored or State(book.name, new_token())
        if runtime.job.full_reprocess and not state.reprocessing:
            # Stored, so that a reprocess that stops carries on where it was rather than buying it all again.
            state.reprocessed, state.reprocessing = time.time(), True
            book.save_state(state)
        runtime.adopt(state)
        book.save_recipe(runtime.recipe)
        if is_lost:
            source = runtime.config.settings.source
            state.source = source.path or source.table or ""
            state.recipe = state.recipe or runtime.recipe.id
            rebuild(runtime, state)
        else:
            runtime.target.prepare()
    # A live job opens the pipeline for each change, and these apply to the first alone.
    runtime.job.reset = runtime.job.full_reprocess = False
    recover(runtime)
    return state


def keep_joined(runtime: Runtime) -> None:
    """Joins again now and then: the target may have been lost, or another writer killed."""
    with runtime.joining:
        if time.monotonic() > runtime.joined + REJOIN_SECONDS:
            _join_pipeline(runtime)
            runtime.joined = time.monotonic()


def _join_pipeline(runtime: Runtime) -> None:
    """For a stream, which writes beside scans, and needs the lock only if there is something to set up."""
    book, state = runtime.book, runtime.book.state()
    with runtime.target_mutex:
        is_ready = not needs_rebuild(runtime, state)
    if is_ready:
        runtime.adopt(state)
        book.save_recipe(runtime.recipe)
        with runtime.target_mutex:
            runtime.target.prepare()
        recover(runtime)
    else:
        with runtime.locked():
            open_pipeline(runtime)
