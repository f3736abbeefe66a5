"""The command that starts a pipeline on Dataflow."""

from argparse import Namespace
from typing import Any

from memobeam.cli.command import (
    ACTOR,
    ALLOW_DELETES,
    FULL_REPROCESS,
    MAX_COST,
    REASON,
    RESET,
    Command,
    option,
    project,
)

PASSED_ON = ("max_cost", "allow_deletes", "full_reprocess", "reset", "actor", "reason", "beam_args")


def _launch(args: Namespace) -> dict[str, Any]:
    return project(args).launch(args.mode, **{name: getattr(args, name) for name in PASSED_ON})


COMMANDS = [
    Command(
        "launch",
        "start the pipeline on Dataflow from its Flex Template; Beam's own options follow --",
        [
            option("mode", choices=["batch", "stream"], help="one update, or serve the subscription"),
            FULL_REPROCESS,
            ALLOW_DELETES,
            RESET,
            MAX_COST,
            ACTOR,
            REASON,
        ],
        _launch,
        lambda job: [f"Started the Dataflow job {job['job']} ({job['name']}).", job["url"]],
    )
]
