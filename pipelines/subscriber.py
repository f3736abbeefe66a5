"""`stream` on one machine. Beam's local Pub/Sub source acknowledges on receipt, so this loop stands in."""

import threading
from collections.abc import Sequence
from contextlib import closing

from memobeam.commit.opening import keep_joined
from memobeam.ledger.letters import Message
from memobeam.pipelines.graph import process_messages
from memobeam.pipelines.serving import TICK_SECONDS, check_complete, serve, warm_up
from memobeam.pipelines.waves import run_wave
from memobeam.runtime import Runtime
from memobeam.stream.subscription import Subscription


def serve_subscription(runtime: Runtime, stop: threading.Event, beam_args: Sequence[str] = ()) -> None:
    path = runtime.config.settings.stream.subscription
    assert path
    keep_joined(runtime)
    held: dict[str, Message] = {}

    def turn() -> None:
        keep_joined(runtime)
        if subscription.failure:
            stop.set()
        # While a wave is held back no more is taken, so the backlog stays in Pub/Sub.
        held.update({} if held else subscription.take(TICK_SECONDS))
        if held:
            run_wave(runtime, list(held.values()), process_messages, beam_args)
            check_complete(runtime)
            subscription.acknowledge(held)
            held.clear()

    with closing(Subscription(path)) as subscription:
        warm_up(runtime)
        runtime.tell(f"Serving {path}; Ctrl-C stops.")
        serve(runtime, turn, stop)
    if subscription.failure:
        raise subscription.failure
