"""What the benchmarks share: a scratch folder, timing of whole processes, checks and tables."""

import argparse
import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from tests.support.provider_server_client import Provider, running_provider
from tests.support.workspace import Workspace

SCRATCH = Path(__file__).parents[1] / ".bench"
MEMOBEAM = Path(sys.executable).with_name("memobeam")
# A child's peak memory starts at its parent's, so a bare interpreter stands between it and the benchmark.
STOPWATCH = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[2], sys.argv[2:], os.environ), 0)
figures = time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss
os.write(int(sys.argv[1]), " ".join(map(str, figures)).encode())
sys.exit(os.waitstatus_to_exitcode(status))
"""
DIMENSIONS = 1536
RSS_UNIT = 1 if sys.platform == "darwin" else 1024


@dataclass
class Timing:
    seconds: float
    cpu_seconds: float
    peak_mb: float
    output: str

    def json(self) -> Any:
        return json.loads(self.output)


def timed(command: Sequence[str | Path], folder: Path, output: Path | None = None) -> Timing:
    """Runs a whole process, which must succeed. Its output is returned, or goes to the file `output`."""
    with tempfile.TemporaryFile("w+") as figures, open(output or os.devnull, "w") as file:
        done = subprocess.run(
            [sys.executable, "-ISc", STOPWATCH, str(figures.fileno()), *command],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=file if output else subprocess.PIPE,
            stderr=subprocess.PIPE,
            pass_fds=[figures.fileno()],
            text=True,
        )
        if done.returncode:
            words = " ".join(map(str, command))
            sys.exit(f"{words} ended with status {done.returncode}:\n{done.stdout or ''}{done.stderr}")
        figures.seek(0)
        seconds, cpu_seconds, peak = map(float, figures.read().split())
    return Timing(seconds, cpu_seconds, peak * RSS_UNIT / 2**20, done.stdout or "")


def run_memobeam(folder: Path, *words: str) -> Timing:
    return timed([MEMOBEAM, *words, "--json"], folder)


def expect(what: str, found: Any, wanted: Any) -> None:
    if found != wanted:
        sys.exit(f"Wrong result. {what}: found {found!r:.400}, expected {wanted!r:.400}.")


@contextmanager
def scratch_folder(keep: Path | None = None) -> Iterator[Path]:
    if keep:
        if keep.exists() and any(keep.iterdir()):
            sys.exit(f"{keep} is not empty. Remove it, or name another folder.")
        keep.mkdir(parents=True, exist_ok=True)
        yield keep.resolve()
        return
    SCRATCH.mkdir(exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="run-", dir=SCRATCH))
    try:
        yield folder
    finally:
        shutil.rmtree(folder)


@contextmanager
def loopback_provider() -> Iterator[Provider]:
    """Points the SDKs at the server, here and in child processes, so that no real key is ever used."""
    with running_provider() as provider:
        os.environ.update(provider.env)
        yield provider


def new_workspace(folder: Path, dimensions: int = DIMENSIONS, **settings: Any) -> Workspace:
    """One classify step and one embed step. The spend cap is on, but too high to reach."""
    workspace = Workspace(folder, max_cost=1000, steps={"vector": {"dimensions": dimensions}})
    workspace.configure(**settings)
    return workspace


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)


def print_setting(*others: str) -> None:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    packages = [f"{name} {version(name)}" for name in ("memobeam", "apache-beam", "anthropic", "openai")]
    print(f"{platform.system()}, {os.cpu_count()} {platform.machine()} cores, {memory:.0f} GB.", end=" ")
    print(f"Load average {os.getloadavg()[0]:.1f} at the start.")
    print(", ".join([f"Python {platform.python_version()}", *packages, *others]) + ".", flush=True)


class Table:
    """A Markdown table that prints each row as it comes, since runs can be long."""

    def __init__(self, *headings: str) -> None:
        print()
        self.row(*headings)
        print("|---" * len(headings) + "|", flush=True)

    def row(self, *cells: object) -> None:
        print(f"| {' | '.join(map(_cell, cells))} |", flush=True)


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.3f}" if value < 1 else f"{value:,.2f}"
    return f"{value:,}" if isinstance(value, int) else str(value)
