"""Begins, approves and closes a batch run within the graph: on Dataflow nothing runs after `run()`."""

from collections.abc import Iterator
from typing import Any

from apache_beam.pvalue import TaggedOutput

from memobeam.batching import batched
from memobeam.commit.opening import open_pipeline
from memobeam.errors import MemobeamError
from memobeam.ledger import runs
from memobeam.ledger.letters import stored_letters
from memobeam.ledger.tally import Tally
from memobeam.scan.guards import Census, check_scan
from memobeam.scan.start import Scan, count_unchanged, plan_scan, replayed_works, settle, unsettle
from memobeam.transforms.base import SessionDoFn
from memobeam.transforms.scan import ScanDoFn
from memobeam.work import BATCH_RECORDS, Batch


class Begin(SessionDoFn):
    def process(self, _: bytes) -> Iterator[Any]:
        runtime = self.session
        try:
            runtime.book.lock_pipeline(runtime.claims, holder=runtime.job.id)
            state = open_pipeline(runtime)
            runtime.recorder.begin()
            yield plan_scan(runtime, state)
        except MemobeamError as error:
            runtime.break_off(error)


class Approve(ScanDoFn):
    """Nothing is written until the whole source has been read, and has passed the guards."""

    def handle(self, scan: Scan, census: Census) -> Iterator[Any]:
        runtime = self.session
        if runs.progress(runtime.book, runtime.recorder.begin().id).stopped:
            return
        check_scan(runtime, scan, census)
        unsettle(runtime)
        replays = replayed_works(runtime, scan)
        runtime.count(Tally(planned=census.tasks + len(replays)))
        yield scan
        yield from (TaggedOutput("replays", Batch(works)) for works in batched(replays, BATCH_RECORDS))


class Close(SessionDoFn):
    """Emits why the run stopped, if it did."""

    def process(self, _: bytes, scans: list[Scan], census: Census, letters_stored: int) -> Iterator[str]:
        runtime = self.session
        book, run = runtime.book, runtime.recorder.begin()
        if run.ended is None:
            records = sum(scan.records_after(census.sighted) for scan in scans)
            if scans and not runs.progress(book, run.id).stopped:
                runtime.check_lock()
                settle(runtime, scans[0], records, trusted=not census.blind)
            run = runtime.recorder.end(
                lambda tally: count_unchanged(tally, records, (letter for _, letter in stored_letters(book)))
            )
        runtime.end_job()
        if run.tally.stopped:
            yield run.tally.stopped

    def finish_bundle(self) -> None:
        pass
