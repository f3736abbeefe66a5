"""One update on this machine. It imports Beam only when there is work for the graph."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import chain

from memobeam.batching import batched_by_size
from memobeam.commit.opening import open_pipeline
from memobeam.errors import MemobeamError, Stop
from memobeam.ledger.audit import record_operation
from memobeam.ledger.claims import BATCH_HOLDER
from memobeam.ledger.letters import stored_letters
from memobeam.ledger.runs import Run
from memobeam.ledger.tally import Tally
from memobeam.pipelines.loading import load_beam
from memobeam.pipelines.signals import INTERRUPTED
from memobeam.runtime import WAITING_FOR_BATCH, Runtime
from memobeam.scan.guards import check_scan
from memobeam.scan.local import LocalScan
from memobeam.scan.reconcile import save_indexes
from memobeam.scan.start import count_unchanged, plan_scan, replayed_works, settle, unsettle
from memobeam.scan.units import save_units
from memobeam.stores.base import Table
from memobeam.work import Work, work_size

WAVE_RECORDS = 10_000
WAVE_CHARS = 16 << 20
LONGEST_POLL = 60.0


def run_once(
    runtime: Runtime, action: Callable[[], None], adjust: Callable[[Tally], None] = lambda _: None
) -> Run:
    """Runs `action` as one recorded run, under the pipeline's lock. A `Stop` ends up in the run's report."""
    recorder, run, started = runtime.recorder, None, time.time()
    try:
        with runtime.locked():
            open_pipeline(runtime)
            run = recorder.begin()
            run.started = started
            try:
                action()
            except (MemobeamError, KeyboardInterrupt) as error:
                runtime.count(Tally(stopped=str(error) or INTERRUPTED))
                if not isinstance(error, Stop):
                    raise
            finally:
                is_audited = run.kind not in ("retry", "drop", "rollback") or any(
                    runtime.store.scan(Table.AUDIT, f"{runtime.book.prefix}{run.id}/", limit=1)
                )
                if not is_audited:
                    record_operation(runtime, "No row was changed.", 0)
                recorder.end(adjust)
    except Stop as error:
        # The store is out of reach, or the run never began: this report is all that there is of it.
        run = run or Run("", runtime.job.kind, "", runtime.job.actor, started=started)
        if run.ended is None or recorder.run:
            runtime.count(Tally(stopped=str(error)))
            run.tally, run.status, run.ended = recorder.tally, "stopped", time.time()
    return run


def update(
    runtime: Runtime,
    *,
    wait: bool = True,
    retry: Collection[str] | None = None,
    beam_args: Sequence[str] = (),
) -> Run:
    records = 0

    def action() -> None:
        nonlocal records, retry
        collect(runtime)
        while True:
            scanner = Scanner(runtime, beam_args)
            try:
                scanner.scan(retry=retry)
            finally:
                records = scanner.records
            if not runtime.held:
                return
            _wait_for_batches(runtime, wait)
            retry = None

    return run_once(
        runtime,
        action,
        lambda tally: count_unchanged(tally, records, (letter for _, letter in stored_letters(runtime.book))),
    )


class Scanner:
    def __init__(self, runtime: Runtime, beam_args: Sequence[str] = ()) -> None:
        self._runtime, self._beam_args = runtime, beam_args
        self.records = 0
        """How many ids the source holds, once that is known."""

    def scan(self, only: Collection[str] | None = None, retry: Collection[str] | None = None) -> None:
        """Needs the pipeline's lock. It is complete unless it raises, or the runtime then holds records."""
        runtime = self._runtime
        state = runtime.book.state()
        assert state
        scan = plan_scan(runtime, state, only, retry)
        with LocalScan(runtime, scan) as found:
            found.run()
            self.records = found.records
            census = found.census
            check_scan(runtime, scan, census)
            changes_rows = scan.thorough or census.tasks or census.changes_index or scan.replays
            if changes_rows:
                unsettle(runtime)
            for changes in found.unit_changes():
                save_units(runtime, changes, scan)
            if runtime.source and not runtime.job.continuous:
                runtime.count(
                    Tally(skipped_files=runtime.source.skipped - runtime.recorder.tally.skipped_files)
                )
            if changes_rows:
                replays = replayed_works(runtime, scan)
                run_works(
                    runtime, chain(replays, self._works(found)), len(replays) + census.tasks, self._beam_args
                )
                if not runtime.held:
                    settle(runtime, scan, found.records, trusted=not census.blind)

    def _works(self, found: LocalScan) -> Iterator[Work]:
        for plans in found.plans():
            save_indexes(self._runtime, plans)
            yield from found.works(plans)


def run_works(runtime: Runtime, works: Iterable[Work], count: int, beam_args: Sequence[str] = ()) -> None:
    tally = runtime.recorder.tally
    # Records that waited for a batch were planned once already.
    runtime.count(Tally(planned=count - max(0, tally.planned - tally.done)))
    for wave in batched_by_size(works, WAVE_RECORDS, WAVE_CHARS, work_size):
        load_beam(runtime.job)
        from memobeam.pipelines.graph import process_works
        from memobeam.pipelines.waves import run_wave

        run_wave(runtime, wave, process_works, beam_args)
        if runtime.halted:
            raise runtime.halted
    if runtime.batches:
        runtime.batches.send()


def collect(runtime: Runtime) -> int:
    if not any(runtime.store.scan(Table.BATCHES, BATCH_HOLDER, limit=1)):
        return 0
    from memobeam.compute.collecting import collect_batches

    return collect_batches(runtime)


def _wait_for_batches(runtime: Runtime, wait: bool) -> None:
    if not wait:
        raise Stop(WAITING_FOR_BATCH)
    pause = 0.25
    while waiting := collect(runtime):
        runtime.tell(
            f"Waiting for the provider to answer {waiting:,} requests. It is safe to stop, and rerun later."
        )
        time.sleep(pause)
        pause = min(1.3 * pause, LONGEST_POLL)
    runtime.budget.queued = 0.0
    runtime.resume()


def needs_workers(beam_args: Sequence[str]) -> bool:
    """Whether Beam's options put DoFns in other processes, which no driver here can feed."""
    if not beam_args:
        return False
    from apache_beam.options.pipeline_options import PipelineOptions

    from memobeam.cloud.workers import LOCAL_RUNNERS, runner_of

    options = PipelineOptions(list(beam_args))
    return (
        runner_of(options) not in LOCAL_RUNNERS
        or options.get_all_options()["direct_running_mode"] == "multi_processing"
    )
