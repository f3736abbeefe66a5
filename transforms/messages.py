"""From stream messages to work that is in order, and from dead letters to their topic."""

from collections.abc import Iterator
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import TaggedOutput
from apache_beam.transforms.window import GlobalWindows
from apache_beam.utils.windowed_value import WindowedValue

from memobeam.batching import batched
from memobeam.commit.opening import keep_joined
from memobeam.job import Job
from memobeam.keys import digest
from memobeam.ledger.book import LANES
from memobeam.ledger.letters import Letter, Message
from memobeam.stream.admission import admit
from memobeam.stream.messages import take_messages
from memobeam.stream.outbox import send_letters
from memobeam.transforms.base import DEAD_LETTERS, SessionDoFn
from memobeam.transforms.keys import KeyById
from memobeam.transforms.stateful import Stateful
from memobeam.work import BATCH_RECORDS, Batch, Work


class GatherMessages(SessionDoFn):
    """Makes lists of a bundle's messages, and sees to it that this worker has joined the pipeline."""

    def start_bundle(self) -> None:
        self._messages: list[WindowedValue] = []

    def process(self, received: Any, timestamp: Any = beam.DoFn.TimestampParam) -> Iterator[Any]:
        # Dataflow may leave a message's id and time empty. The element's timestamp is the publish time.
        published = received.publish_time.timestamp() if received.publish_time else float(timestamp)
        attributes = dict(received.attributes or {})
        name = received.message_id or digest([received.data, attributes, published])
        message = Message(name, received.data, attributes, published)
        self._messages.append(GlobalWindows.windowed_value(message, timestamp))
        if len(self._messages) >= BATCH_RECORDS:
            yield from self.finish_bundle()

    def finish_bundle(self) -> Iterator[WindowedValue]:
        return self.guarded(self._emit())

    def _emit(self) -> Iterator[WindowedValue]:
        messages, self._messages = self._messages, []
        if messages:
            keep_joined(self.session)
            earliest = min(messages, key=lambda message: message.timestamp)
            yield earliest.with_value(Batch([message.value for message in messages]))


class Parse(SessionDoFn):
    def process(self, messages: Batch) -> Iterator[Any]:
        return self.guarded(self._parse(messages))

    def _parse(self, messages: Batch) -> Iterator[Any]:
        works, letters = take_messages(self.session, messages.items)
        yield from map(Batch, batched(works, BATCH_RECORDS))
        yield from (TaggedOutput(DEAD_LETTERS, letter) for letter in letters)


def _admit(runtime: Any, works: list[Work], memory: Any) -> Iterator[Batch]:
    # A copy, since a worker may cache the cell's object, and a bundle that fails must leave no trace.
    recent = dict(memory.read() or {})
    admitted = admit(runtime, works, recent)
    memory.write(recent)
    if admitted:
        yield Batch(admitted)


class ReadMessages(beam.PTransform):
    """Batches of messages in; out, a pair: the work that is news, and unreadable messages' dead letters."""

    def __init__(self, job: Job) -> None:
        self._job = job

    def expand(self, messages: beam.PCollection) -> Any:
        job = self._job
        parsed = messages | "Parse" >> beam.ParDo(Parse(job)).with_outputs(DEAD_LETTERS, main="works")
        works = (
            parsed.works
            | "Key by id" >> KeyById(LANES if job.distributed else 1)
            | "Order" >> Stateful(job, _admit)
        )
        return works, parsed[DEAD_LETTERS]


class PublishLetters(SessionDoFn):
    def start_bundle(self) -> None:
        self._letters: list[Letter] = []

    def process(self, letter: Letter) -> None:
        self._letters.append(letter)

    def finish_bundle(self) -> Iterator[Any]:
        return self.guarded(self._publish())

    def _publish(self) -> Iterator[Any]:
        if self._letters:
            send_letters(self.session.config.settings.stream.dead_letter_topic, self._letters)
        yield from ()
