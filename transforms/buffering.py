"""Gathers a key's short lists into one, since a store is far cheaper in bulk.

A stream does it with state and timers, and a batch job with a shuffle. Bounded input must set no timers:
Beam's local engine fuses stateful DoFns, and hands all timers of one name to the first of them.
"""

import time
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.coders import PickleCoder
from apache_beam.transforms.timeutil import TimeDomain
from apache_beam.transforms.userstate import BagStateSpec, ReadModifyWriteStateSpec, TimerSpec, on_timer
from apache_beam.utils.timestamp import Timestamp

from memobeam.batching import batched_by_size
from memobeam.commit.opening import keep_joined
from memobeam.sharing import Spec
from memobeam.transforms.base import SessionDoFn
from memobeam.work import BATCH_CHARS, BATCH_RECORDS, Batch, Work, work_size

ENOUGH = 100
LINGER_SECONDS = 0.2
"""Short, because draining a job waits for its timers."""

BUFFER = BagStateSpec("buffer", PickleCoder())
SIZE = ReadModifyWriteStateSpec("size", PickleCoder())
MEMORY = ReadModifyWriteStateSpec("memory", PickleCoder())
WINDOW_END = TimerSpec("window_end", TimeDomain.WATERMARK)
LINGER = TimerSpec("linger", TimeDomain.REAL_TIME)


class BufferingDoFn(SessionDoFn):
    """Its state is bounded: a fixed set of keys, each with under ENOUGH records and a small memory."""

    def __init__(self, spec: Spec[Any], *, unbounded: bool, enough: int = ENOUGH) -> None:
        super().__init__(spec)
        self._enough = enough if unbounded else 1

    def handle(self, works: list[Work], memory: Any) -> Iterator[Any]:
        """`memory` is the key's state cell for whatever the subclass wants to remember."""
        raise NotImplementedError

    def process(
        self,
        element: tuple[int, Batch],
        window: Any = beam.DoFn.WindowParam,
        buffer: Any = beam.DoFn.StateParam(BUFFER),
        size: Any = beam.DoFn.StateParam(SIZE),
        memory: Any = beam.DoFn.StateParam(MEMORY),
        window_end: Any = beam.DoFn.TimerParam(WINDOW_END),
        linger: Any = beam.DoFn.TimerParam(LINGER),
    ) -> Iterator[Any]:
        batch = element[1]
        waiting, chars = size.read() or (0, 0)
        count, chars = waiting + len(batch.items), chars + sum(map(work_size, batch.items))
        if count >= self._enough or chars >= BATCH_CHARS:
            works = _take(buffer, size) if waiting else []
            yield from self.guarded(self._joined(works + batch.items, memory))
            return
        buffer.add(batch)
        size.write((count, chars))
        if not waiting:
            window_end.set(window.max_timestamp())
            linger.set(Timestamp.of(time.time() + LINGER_SECONDS))

    @on_timer(WINDOW_END)
    def on_window_end(
        self,
        buffer: Any = beam.DoFn.StateParam(BUFFER),
        size: Any = beam.DoFn.StateParam(SIZE),
        memory: Any = beam.DoFn.StateParam(MEMORY),
    ) -> Iterator[Any]:
        return self._flush(buffer, size, memory)

    @on_timer(LINGER)
    def on_linger(
        self,
        buffer: Any = beam.DoFn.StateParam(BUFFER),
        size: Any = beam.DoFn.StateParam(SIZE),
        memory: Any = beam.DoFn.StateParam(MEMORY),
    ) -> Iterator[Any]:
        return self._flush(buffer, size, memory)

    def _flush(self, buffer: Any, size: Any, memory: Any) -> Iterator[Any]:
        if works := _take(buffer, size):
            yield from self.guarded(self._joined(works, memory))

    def _joined(self, works: list[Work], memory: Any) -> Iterator[Any]:
        """A worker may start at any stage, and must first learn which answers count as current."""
        if self.spec.replays_bundles and self.spec.distributed:
            keep_joined(self.session)
        elif self.spec.distributed:
            _ = self.session.recipe
        yield from self.handle(works, memory)


@beam.ptransform_fn
def Gather(keyed: beam.PCollection) -> beam.PCollection:
    """Bounded (key, batch) pairs in; out, full batches of one key each."""
    return keyed | beam.GroupByKey() | beam.FlatMapTuple(_refill)


def _refill(_: int, batches: Iterable[Batch]) -> Iterator[Batch]:
    works = (work for batch in batches for work in batch.items)
    return map(Batch, batched_by_size(works, BATCH_RECORDS, BATCH_CHARS, work_size))


def _take(buffer: Any, size: Any) -> list[Work]:
    works = [work for batch in buffer.read() for work in batch.items]
    buffer.clear()
    size.clear()
    return works
