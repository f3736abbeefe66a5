"""One scan on this machine, from the listing to the settled pipeline."""

from collections.abc import Collection, Iterator, Sequence
from itertools import chain

from memobeam.ledger.tally import Tally
from memobeam.pipelines.driver import run_works
from memobeam.runtime import Runtime
from memobeam.scan.guards import check_scan
from memobeam.scan.local import LocalScan
from memobeam.scan.reconcile import save_indexes
from memobeam.scan.settling import settle, unsettle
from memobeam.scan.start import plan_scan, replayed_works
from memobeam.scan.units import save_units
from memobeam.work import Work


class Scanner:
    def __init__(self, runtime: Runtime, beam_args: Sequence[str] = ()) -> None:
        self._runtime, self._beam_args = runtime, beam_args
        self.records = 0
        """How many ids the source holds, once that is known."""

    def scan(
        self,
        only: Collection[str] | None = None,
        retry: Collection[str] | None = None,
        *,
        everywhere: bool = False,
    ) -> None:
        """Needs the pipeline's lock. It is complete unless it raises, or the runtime then holds records."""
        runtime = self._runtime
        state = runtime.book.state()
        assert state
        scan = plan_scan(runtime, state, only, retry)
        if retry is not None:
            runtime.refusals.forget(scan.refused if retry else None)
        if everywhere:
            scan.only = None
        with LocalScan(runtime, scan) as found:
            found.run()
            self.records = found.records
            census = found.census
            if retry is not None and scan.only is not None and (census.deletes or found.lost_units):
                # What has left the files of the dead letters may have moved to another.
                return self.scan(retry=retry, everywhere=True)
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
        return None

    def _works(self, found: LocalScan) -> Iterator[Work]:
        for plans in found.plans():
            save_indexes(self._runtime, plans)
            yield from found.works(plans)
