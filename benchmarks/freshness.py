"""How long a saved file or a published message takes to become a row, and how fast a backlog drains.

Each has new content, so it takes a classify call and an embedding from a provider that answers at once.
"""

import json
import signal
import sqlite3
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from random import Random
from statistics import median

from benchmarks import corpus
from benchmarks.harness import (
    Table,
    argument_parser,
    expect,
    loopback_provider,
    new_workspace,
    print_setting,
    scratch_folder,
)
from benchmarks.seven_runs import FIRST, Source, read_rows
from tests.support.provider_server_client import Provider
from tests.support.servers import Subscription, running_pubsub
from tests.support.workspace import Workspace

PATIENCE_SECONDS = 600
# Its row shows that the process is serving. Empty content takes no call, so the first call is timed too.
PROBE = {"id": "probe", "content": ""}
Record = dict[str, str]


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--size", type=int, default=75_000, help="files in the folder (default 75,000)")
    parser.add_argument("--samples", type=int, default=30, help="saves, and messages, timed one by one")
    parser.add_argument("--backlog", type=int, default=10_000, help="messages (default 10,000)")
    arguments = parser.parse_args()
    size, samples = arguments.size, arguments.samples
    print_setting()
    with scratch_folder() as folder, loopback_provider() as provider, running_pubsub():
        table = Table("Seconds to a row", "Median", "Target", "The first", "Worst of the rest")
        first, *rest = save_delays(folder / "live", size, samples, provider)
        table.row(f"From a save, among {size:,} files", median([first, *rest]), "0.5", first, max(rest))
        first, *rest = publish_delays(folder / "stream", samples)
        table.row("From a publish", median([first, *rest]), "1", first, max(rest))
        provider.take()
        seconds = backlog_seconds(folder / "backlog", arguments.backlog, provider)
        table = Table("Backlog", "Seconds, start-up included", "Messages a second", "Target")
        table.row(arguments.backlog, seconds, round(arguments.backlog / seconds), 500)


@dataclass
class Serving:
    process: subprocess.Popen[str]
    folder: Path

    def wait_for(self, query: str, *values: object, pause: float = 0.005) -> None:
        """Returns once the query finds a row in the target."""
        deadline, target = time.monotonic() + PATIENCE_SECONDS, (self.folder / "index.db").as_uri()
        while self.process.poll() is None and time.monotonic() < deadline:
            with (
                suppress(sqlite3.OperationalError),  # The target may not exist yet.
                closing(sqlite3.connect(f"{target}?mode=ro", uri=True)) as database,
            ):
                if database.execute(query, values).fetchone():
                    return
            time.sleep(pause)
        sys.exit(f"A row never came. memobeam said:\n{(self.folder / 'log').read_text()}")

    def delays(self, send: Callable[[Record], object], records: list[Record]) -> list[float]:
        send(PROBE)
        self.wait_for("SELECT 1 FROM records WHERE id = ?", PROBE["id"])
        time.sleep(1)
        delays, random = [], Random(0)
        for record in records:
            time.sleep(random.uniform(0.1, 0.4))  # Uneven, so as not to fall in step with any polling.
            label, start = corpus.label(corpus.number_of(record["id"])), time.perf_counter()
            send(record)
            query = "SELECT 1 FROM records WHERE id = ? AND content = ? AND topic = ?"
            self.wait_for(query, record["id"], record["content"], label)
            delays.append(time.perf_counter() - start)
        return delays


@contextmanager
def serving(workspace: Workspace, *words: str) -> Iterator[Serving]:
    with (
        (workspace.folder / "log").open("w") as log,
        workspace.start(*words, stdout=log, stderr=log) as process,
    ):
        try:
            yield Serving(process, workspace.folder)
            process.send_signal(signal.SIGTERM)
            expect(f"The status of memobeam {' '.join(words)}", process.wait(60), 0)
        finally:
            process.kill()


def save_delays(folder: Path, size: int, samples: int, provider: Provider) -> list[float]:
    workspace = new_workspace(folder)
    source = Source(workspace.docs, size)
    source.checked_update(FIRST, provider)
    records = [corpus.record(number) for number in Random(0).choices(range(size), k=samples)]
    for edit, record in enumerate(records):
        record["content"] += f" Edit {edit}."

    def save(record: Record) -> None:
        name = "probe.json" if record is PROBE else source.name("item", corpus.number_of(record["id"]))
        workspace.write(name, json.dumps(record))

    with serving(workspace, "update", "--live") as live:
        return live.delays(save, records)


def publish_delays(folder: Path, samples: int) -> list[float]:
    with closing(Subscription()) as subscription:
        workspace = new_workspace(folder, stream={"subscription": subscription.path})
        with serving(workspace, "stream") as stream:
            records = [corpus.record(number) for number in range(samples)]
            return stream.delays(lambda record: subscription.publish(json.dumps(record).encode()), records)


def publish_backlog(subscription: Subscription, size: int) -> None:
    subscription.publish_all((json.dumps(corpus.record(number)).encode(), {}) for number in range(size))


def backlog_seconds(folder: Path, size: int, provider: Provider) -> float:
    with closing(Subscription()) as subscription:
        workspace = new_workspace(folder, stream={"subscription": subscription.path})
        publish_backlog(subscription, size)
        start = time.perf_counter()
        with serving(workspace, "stream") as stream:
            stream.wait_for("SELECT 1 WHERE (SELECT count(*) FROM records) >= ?", size, pause=0.05)
            seconds = time.perf_counter() - start
    source = Source(workspace.docs, size)
    rows = (row._replace(source=source.name("item", corpus.number_of(row.id))) for row in read_rows(folder))
    source.check_rows("The stream", FIRST, rows)
    source.check_paid_once(FIRST, provider.take())
    return seconds


if __name__ == "__main__":
    main()
