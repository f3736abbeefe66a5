"""How often the local classifier is right on banking77's test set, through the real command.

PolyAI collected and labelled banking77 (CC BY 4.0). The model is downloaded on first use.
"""

import csv
import os
from pathlib import Path

from benchmarks.harness import Table, argument_parser, expect, print_setting, run_memobeam, scratch_folder
from benchmarks.local_models import first_of_each_label, read_questions
from tests.support.workspace import Workspace


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("banking77", type=Path, help="folder with banking77-train.csv and banking77-test.csv")
    data = parser.parse_args().banking77.resolve()
    train, test = read_questions(data / "banking77-train.csv"), read_questions(data / "banking77-test.csv")
    labels = sorted({label for _, label in train})
    source = {"path": str(data / "banking77-test.csv"), "content": "text"}
    trainings = [
        ("None", [], ""),
        ("Ten a label", first_of_each_label(train, 10), "80%"),
        ("All", train, "90%"),
    ]

    print_setting()
    table = Table("Examples", "Count", "Right", "Target", "Seconds, training included", "Peak MB")
    for name, examples, target in trainings:
        with scratch_folder() as folder:
            keep_trained_weights_in(folder)
            step = {"model": "local", "labels": labels}
            if examples:
                step["examples"] = "examples.csv"
                with (folder / "examples.csv").open("w", encoding="utf-8", newline="") as file:
                    csv.writer(file).writerows([("text", "label"), *examples])
            workspace = Workspace(folder, source=source, steps={"topic": step, "vector": None})
            timing = run_memobeam(folder, "update")
            rows = workspace.rows(vectors=False).values()
        expect("Rows", len(rows), len(test))
        right = sum(row["steps"]["topic"]["label"] == row["fields"]["category"] for row in rows)
        table.row(
            name, len(examples), f"{right / len(test):.2%}", target, timing.seconds, round(timing.peak_mb)
        )


def keep_trained_weights_in(folder: Path) -> None:
    """So that every run times the training. The downloaded model stays where it is."""
    from huggingface_hub.constants import HF_HOME

    os.environ.update(HF_HOME=HF_HOME, XDG_CACHE_HOME=str(folder / "cache"))


if __name__ == "__main__":
    main()
