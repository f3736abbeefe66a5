"""`stream` on one machine.

Beam's local Pub/Sub source acknowledges on receipt, so this loop feeds the graph instead.
"""

import queue
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from google.api_core.exceptions import GoogleAPIError
from google.auth.exceptions import GoogleAuthError
from google.cloud import pubsub_v1

from memobeam.commit.opening import keep_joined
from memobeam.errors import Stop
from memobeam.ledger.letters import Message
from memobeam.pipelines.graph import process_messages
from memobeam.pipelines.serving import check_complete, serve
from memobeam.pipelines.waves import run_wave
from memobeam.runtime import Runtime

OUTSTANDING = pubsub_v1.types.FlowControl(max_messages=4000, max_bytes=32 << 20)
TICK_SECONDS = 0.2


def serve_subscription(runtime: Runtime, stop: threading.Event, beam_args: Sequence[str] = ()) -> None:
    path = runtime.config.settings.stream.subscription
    assert path
    keep_joined(runtime)
    arrived: queue.SimpleQueue[Any] = queue.SimpleQueue()
    held: list[Any] = []

    def turn() -> None:
        keep_joined(runtime)
        if pull.done():
            stop.set()
        held.extend(_take(arrived))
        if held:
            run_wave(runtime, [_message(message) for message in held], process_messages, beam_args)
            check_complete(runtime)
            for message in held:
                message.ack()
            held.clear()

    with _pulling(path, arrived) as pull:
        runtime.tell(f"Serving {path}; Ctrl-C stops.")
        try:
            serve(runtime, turn, stop)
        finally:
            for message in [*held, *_take(arrived)]:
                message.nack()


@contextmanager
def _pulling(path: str, arrived: queue.SimpleQueue[Any]) -> Iterator[Any]:
    try:
        with pubsub_v1.SubscriberClient() as client:
            pull = client.subscribe(path, arrived.put, OUTSTANDING, await_callbacks_on_shutdown=True)
            try:
                yield pull
            finally:
                pull.cancel()
                pull.result()
    except (GoogleAPIError, GoogleAuthError) as error:
        raise Stop(
            f"Cannot read {path}: {error}. Check that it exists and that you may consume it."
        ) from None


def _take(arrived: queue.SimpleQueue[Any]) -> list[Any]:
    messages = []
    with suppress(queue.Empty):
        messages.append(arrived.get(timeout=TICK_SECONDS))
        while True:
            messages.append(arrived.get_nowait())
    return messages


def _message(received: Any) -> Message:
    return Message(
        received.message_id, received.data, dict(received.attributes), received.publish_time.timestamp()
    )
