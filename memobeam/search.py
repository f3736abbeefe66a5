"""Embeds a query, through the memo like any other text, and asks the target for the nearest records."""

import re
from collections.abc import Mapping
from typing import Any

import msgspec

from memobeam.compute.lookup import look_up
from memobeam.config import nearest
from memobeam.errors import ConfigError, Stop
from memobeam.ledger.model import Position
from memobeam.runtime import Runtime
from memobeam.sources.values import clean
from memobeam.steps import Step
from memobeam.work import Work


def search(
    runtime: Runtime, text: str, k: int, where: Mapping[str, str], step_name: str | None
) -> list[dict[str, Any]]:
    step, target = _embed_step(runtime, step_name), runtime.target
    if k < 1 or not text.strip():
        raise ConfigError("A search needs some text, and -k of at least 1.")
    if re.search("[\ud800-\udfff]", "".join([*where, *map(str, where.values())])):
        raise ConfigError("--where holds bytes that are not UTF-8. Check the terminal's encoding.")
    if target.is_empty():
        raise ConfigError(f"{target.name} has no rows to search. Run `memobeam update` first.")
    hits = target.search(step.name, step.fingerprint, _embed(runtime, step, clean(text)), k, where)
    if not hits and not _has_vectors(runtime, step):
        raise ConfigError(f"No row has vectors from today's step {step.name!r}. Run `memobeam update` first.")
    return msgspec.to_builtins(hits)


def _embed_step(runtime: Runtime, name: str | None) -> Step:
    steps = {step.name: step for step in runtime.steps.by_name.values() if step.kind == "embed"}
    if not steps:
        raise ConfigError('Search needs an embed step. Add [steps.vector] with kind = "embed", and update.')
    if name is not None and name not in steps:
        raise ConfigError(f"There is no embed step {name!r}. {nearest(name, steps)}")
    return steps[name or next(iter(steps))]


def _has_vectors(runtime: Runtime, step: Step) -> bool:
    row = next(runtime.book.live_rows(), None)
    made_by = runtime.book.recipe(row.live.recipe).steps.get(step.name) if row and row.live else None
    return made_by is not None and made_by.fingerprint == step.fingerprint


def _embed(runtime: Runtime, step: Step, text: str) -> bytes:
    import numpy as np

    query = Work("", Position("", "", ""), fields={"content": text}, element=text)
    runtime.steps.decoded.add(step.name)
    looked = look_up([query], [step.name], runtime.steps, runtime.memo, {})
    resolution = runtime.submit(looked).result() if looked.misses[step.name] else None
    done, _ = runtime.finish(looked, [step.name], resolution)
    if not done or query.failure:
        raise runtime.halted or Stop(
            f"The query could not be embedded: {query.failure and query.failure.error}"
        )
    vectors = [chunk["vector"] for chunk in query.values[step.name]["chunks"]]
    return np.mean(vectors, axis=0, dtype="<f4").tobytes()
