"""What one process needs to answer a job's steps from the memo or the model."""

import threading
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING

from memobeam.compute.lookup import Looked, apply_outcomes
from memobeam.compute.memo import Memo
from memobeam.compute.refusals import Refusals
from memobeam.errors import MemobeamError, Stop
from memobeam.ledger.claims import Claims
from memobeam.ledger.tally import Tally
from memobeam.recipe import Steps
from memobeam.stores import Store
from memobeam.work import Work

if TYPE_CHECKING:
    from memobeam.compute.engine import Engine, Resolution


class Session:
    def __init__(self, store: Store, steps: Steps, memo: Memo, refusals: Refusals) -> None:
        self.store, self.steps, self.memo, self.refusals = store, steps, memo, refusals
        self.claims = Claims(store)
        self.prepaid: set[str] = set()
        """Keys that this run bought, and that no stored row has yet been counted as paying for."""
        self.held = 0
        """How many records have been left for later."""
        self.broken = False
        self._stopped: MemobeamError | None = None
        self._engine: Engine | None = None
        self._unreported = Tally()
        self._mutex = threading.RLock()
        self._closing = ExitStack()
        self._closing.callback(store.close)
        self._closing.callback(self.claims.close)

    def _start_engine(self) -> "Engine":
        from memobeam.compute.budget import Budget
        from memobeam.compute.engine import Engine

        return Engine(
            self.steps, self.memo, self.claims, self.refusals, Budget(None), self.count, retry_for=30
        )

    def submit(self, looked: Looked) -> "Future[Resolution]":
        with self._mutex:
            if self._engine is None:
                self._engine = self._start_engine()
                if self._stopped:
                    self._engine.stop(self._stopped)
        return self._engine.submit(looked.misses)

    def finish(
        self, looked: Looked, layer: Sequence[str], resolution: "Resolution | None"
    ) -> tuple[list[Work], int]:
        """The records that are done or have failed, and how many must wait."""
        with self._mutex:
            if resolution:
                self.prepaid |= resolution.bought
            outcomes = {**looked.hits, **(resolution.outcomes if resolution else {})}
            done, waiting = apply_outcomes(looked.works, layer, self.steps, outcomes, self.prepaid)
            self.prepaid.update(key for work in waiting for key in work.bought)
            self.held += len(waiting)
        if (bug := self.halted) and not isinstance(bug, MemobeamError):
            self.resume()  # The runner may try this bundle again.
            raise bug
        return done, len(waiting)

    @property
    def halted(self) -> BaseException | None:
        """Why no more calls are made."""
        return self._stopped or (self._engine.halt.error if self._engine else None)

    def halt(self, error: MemobeamError) -> None:
        self._stopped = self._stopped or error
        if self._engine:
            self._engine.stop(error)

    def break_off(self, error: MemobeamError) -> None:
        """For a store, source or target that has failed: nothing more goes through the graph."""
        self.broken = True
        self.held += 1
        self.halt(error)

    def resume(self) -> None:
        self._stopped, self.broken, self.held = None, False, 0
        if self._engine:
            self._engine.resume()

    def end_bundle(self) -> None:
        pass

    def count(self, tally: Tally) -> None:
        with self._mutex:
            self._unreported.add(tally)

    def take_unreported(self) -> Tally:
        """What has been counted since the last call, for Beam's metrics."""
        with self._mutex:
            tally, self._unreported = self._unreported, Tally()
        return tally

    def close(self) -> None:
        # A store that has gone away must not hide the error that said so.
        with suppress(Stop), self._closing:
            if self._engine:
                self._engine.close()
