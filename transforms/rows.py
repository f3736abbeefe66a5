"""Writes finished work to the target and the store."""

import time
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
from apache_beam.metrics import Metrics

from memobeam.commit.writer import commit
from memobeam.job import Job
from memobeam.ledger.book import LANES
from memobeam.ledger.letters import Letter
from memobeam.transforms.base import NAMESPACE, SessionDoFn
from memobeam.transforms.keys import KeyById
from memobeam.transforms.stateful import Stateful
from memobeam.work import Batch, Work


def _commit(runtime: Any, works: list[Work], _memory: Any = None) -> Iterator[Letter]:
    letters = commit(runtime, works)
    now, freshness = time.time(), Metrics.distribution(NAMESPACE, "freshness_ms")
    for work in works:
        if work.happened and not work.failure:
            freshness.update(round(1000 * (now - work.happened)))
    yield from letters


class Commit(SessionDoFn):
    def process(self, batch: Batch) -> Iterator[Letter]:
        return self.guarded(_commit(self.session, batch.items))


class WriteRows(beam.PTransform):
    """Batches of work in, whether answered or failed; out, the dead letters that were stored."""

    def __init__(self, job: Job) -> None:
        self._job = job

    def expand(self, works: beam.PCollection) -> beam.PCollection:
        if not self._job.distributed:
            return works | "Commit" >> beam.ParDo(Commit(self._job))
        # One writer for each lane of ids, so that workers never wait for each other's locks.
        return works | "Key by id" >> KeyById(LANES) | "Commit" >> Stateful(self._job, _commit)
