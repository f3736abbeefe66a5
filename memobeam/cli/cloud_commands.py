"""The command that starts a pipeline on Dataflow."""

from argparse import Namespace
from typing import Any

from memobeam.cli.command import ACTOR, MAX_COST, REASON, Command, flag, option, project

PASSED_ON = ("max_cost", "allow_deletes", "full_reprocess", "reset", "actor", "reason", "beam_args")


def _launch(args: Namespace) -> dict[str, Any]:
    return project(args).launch(args.mode, **{name: getattr(args, name) for name in PASSED_ON})


COMMANDS = [
    Command(
        "launch",
        "start the pipeline on Dataflow from its Flex Template; Beam's own options follow --",
        [
            option("mode", choices=["batch", "stream"], help="one update, or serve the subscription"),
            flag("--full-reprocess", help="batch: recompute every answer, and pay for it"),
            flag("--allow-deletes", help="batch: go ahead with deleting many rows, or all"),
            flag("--reset", help="batch: rebuild the target from the memo"),
            MAX_COST,
            ACTOR,
            REASON,
        ],
        _launch,
        lambda job: [f"Started the Dataflow job {job['job']} ({job['name']}).", job["url"]],
    )
]
