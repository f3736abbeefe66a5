"""The runtime of a batch job's worker. With no driver, workers tell each other everything by the store."""

from memobeam.errors import Stop
from memobeam.job import Job
from memobeam.ledger.runs import Run, run_with_token
from memobeam.ledger.tally import Tally
from memobeam.runtime import WAITING_FOR_BATCH, Runtime
from memobeam.stores import Table


class BatchWorker(Runtime):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        # No one process lives as long as the job, so they all keep its lock alive.
        self.store.hold_lease(job.id)
        self._closing.callback(self.store.leave_lease, job.id)

    def _begin_run(self, token: str | None = None) -> Run:
        return run_with_token(self.book, self.job.id) or super()._begin_run(self.job.id)

    def end_bundle(self) -> None:
        """Stores what this worker has counted, and what stopped it."""
        if self.held:
            self.count(Tally(stopped=str(self.halted or WAITING_FOR_BATCH)))
        if self._engine:
            self._engine.wait_for(self.budget.give_back())
        # A worker's first bundle may be an empty one, which comes before the run has begun.
        if self.recorder.tally != Tally():
            self.recorder.begin()
            self.recorder.save()

    def check_lock(self) -> None:
        """A job with no worker for a whole lease may have lost the pipeline to another update."""
        if not self._holds_lock():
            raise Stop(f"Another update took over the pipeline {self.book.name!r}, and will finish the work.")

    def end_job(self) -> None:
        """For the worker that closes the run."""
        if self._holds_lock():
            self.claims.release([self.book.lock])
        self.store.end_lease(self.job.id)

    def _holds_lock(self) -> bool:
        return self.store.get_one(Table.CLAIMS, self.book.lock) == self.job.id.encode()
