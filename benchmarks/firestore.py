"""The seven runs with the store on the Firestore emulator: round trips, reads, writes and seconds.

Then a first run on Firestore and on SQLite, with a provider that takes 400 ms a call. Rows go to SQLite.
"""

from pathlib import Path

from benchmarks.harness import (
    Table,
    argument_parser,
    loopback_provider,
    new_workspace,
    print_setting,
    scratch_folder,
)
from benchmarks.seven_runs import FIRST, RUNS, Source
from tests.support.provider_server_client import Provider
from tests.support.servers import FirestoreServer, running_firestore

ROUND_TRIP_SECONDS = 0.02
PROVIDER_SECONDS = 0.4


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--size", type=int, default=5000, help="records (default 5,000)")
    size = parser.parse_args().size
    print_setting()
    print(f"{size:,} records, with {ROUND_TRIP_SECONDS * 1000:.0f} ms added to each round trip.")
    with (
        scratch_folder() as folder,
        loopback_provider() as provider,
        running_firestore() as firestore,
        firestore.behaving(latency=ROUND_TRIP_SECONDS),
    ):
        seven_runs(folder / "seven", size, provider, firestore)
        provider.set(latency=PROVIDER_SECONDS)
        local = first_run(folder / "sqlite", size, provider, "sqlite:store.db")
        remote = first_run(folder / "firestore", size, provider, firestore.new_url())
    table = Table("First run", "SQLite s", "Firestore s", "Times as long", "Target")
    table.row(f"{PROVIDER_SECONDS * 1000:.0f} ms a call", local, remote, remote / local, "at most 1.5")


def seven_runs(folder: Path, size: int, provider: Provider, firestore: FirestoreServer) -> None:
    source = Source(new_workspace(folder, store={"url": firestore.new_url()}).docs, size)
    counted = ["Round trips", "Reads", "Writes"]
    table = Table("Run", "Seconds", "Records touched", *counted, *(f"{name} a record" for name in counted))
    for run, name in enumerate(RUNS):
        with firestore.counting() as usage:
            seconds, _ = source.checked_update(run, provider)
        counts, touched = [usage.round_trips, usage.reads, usage.writes], len(source.touched(run))
        table.row(name, seconds, touched, *counts, *(count / (touched or size) for count in counts))
    print("\nFigures for a record divide by the records touched, or by all of them when none was.")


def first_run(folder: Path, size: int, provider: Provider, store: str) -> float:
    source = Source(new_workspace(folder, store={"url": store}).docs, size)
    return source.checked_update(FIRST, provider)[0]


if __name__ == "__main__":
    main()
