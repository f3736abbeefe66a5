"""A step that calls a user's own function."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar, copy_context
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from memobeam.errors import CallError, ConfigError, MemobeamError, Refused, Stop, Transient
from memobeam.keys import digest
from memobeam.settings import PythonSettings
from memobeam.steps.base import Answer, Part, Step
from memobeam.steps.code_fingerprint import code_fingerprint
from memobeam.steps.deps import Deps
from memobeam.steps.user_code import import_object
from memobeam.steps.user_errors import describe, is_network_fault, scrub
from memobeam.steps.user_json import to_json

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

SYNC_CONCURRENCY = 8
ASYNC_CONCURRENCY = 64

_reported: ContextVar[list[float]] = ContextVar("reported_costs")


def report_cost(dollars: float) -> None:
    """Adds to the cost of the Python step's call that is running. Outside a step it does nothing."""
    if not 0 <= float(dollars) < math.inf:
        raise ValueError(f"report_cost takes dollars as a number, zero or more, not {dollars!r}")
    _reported.get([]).append(float(dollars))


def python_step(name: str, settings: PythonSettings, folder: Path) -> Step:
    folder = folder.resolve()
    deps = Deps(name, settings.deps, folder)
    function = import_object(settings.function, folder, deps.hashes)
    return FunctionStep(name, function, settings.inputs, settings.version, deps, settings.concurrency, folder)


class FunctionStep(Step):
    """With `inputs=None`, the input named "element" is the function's one positional argument.

    Given as `Deps`, the files are checked after each call. Given by name they are only hashed, because
    `Memoize` runs its step on workers that need not have them at the same paths.
    """

    kind = "python"

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        inputs: Sequence[str] | None,
        version: int | str = 1,
        deps: Deps | Sequence[str | Path] = (),
        concurrency: int | None = None,
        folder: Path | None = None,
    ) -> None:
        self.name = name
        self.inputs = ["element"] if inputs is None else list(inputs)
        self._function = function
        self._positional = inputs is None
        self._check_signature()
        self._is_async = _is_async(function)
        self.concurrency = concurrency or (ASYNC_CONCURRENCY if self._is_async else SYNC_CONCURRENCY)
        self._watched = deps if isinstance(deps, Deps) else None
        self._highest_cost = 0.0
        self._threads: ThreadPoolExecutor | None = None
        try:
            code, source = code_fingerprint(function, folder)
        except Exception as error:  # Reading a user's objects runs their code.
            raise ConfigError(
                f"Step {name!r} uses a value that cannot be made part of its key: {describe(error)}. "
                "Create that value inside a function, and list any file that it comes from in deps."
            ) from None
        read = deps if isinstance(deps, Deps) else Deps(name, deps, folder or Path())
        keyed = {"kind": self.kind, "version": version, "code": code, "deps": list(read.hashes.values())}
        # The source is for people. How it is printed varies with Python's version, so it is not in the key.
        self.fingerprint = digest(keyed)
        self.definition = {**keyed, "source": source}

    def parts(self, inputs: Mapping[str, Any]) -> list[Part]:
        as_given = to_json(dict(inputs), f"The input of step {self.name!r}")
        return super().parts(msgspec.json.decode(as_given))

    async def run(self, payloads: Sequence[str]) -> list[Answer]:
        answers = [await self._answer(msgspec.json.decode(payload)) for payload in payloads]
        if self._watched:
            self._watched.check()
        return answers

    def estimate(self, payloads: Sequence[str], *, batch_api: bool = False) -> float:
        return self._highest_cost * len(payloads)

    def ceiling(self, payloads: Sequence[str], *, batch_api: bool = False) -> float:
        return self.estimate(payloads)

    async def close(self) -> None:
        if self._threads:
            self._threads.shutdown(wait=False)
            self._threads = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_threads": None}

    async def _answer(self, inputs: dict[str, Any]) -> Answer:
        import asyncio

        costs: list[float] = []
        token = _reported.set(costs)
        try:
            result = self._call(inputs) if self._is_async else await self._in_thread(inputs)
            if inspect.isawaitable(result):
                result = await result
            if inspect.isasyncgen(result):
                result = [item async for item in result]
            return Answer(to_json(result, f"The result of step {self.name!r}"), sum(costs))
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            task = asyncio.current_task()
            if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
                raise
            raise _outcome(error, sum(costs)) from None
        finally:
            _reported.reset(token)
            self._highest_cost = max(self._highest_cost, sum(costs))

    async def _in_thread(self, inputs: dict[str, Any]) -> Any:
        import asyncio
        from concurrent.futures import ThreadPoolExecutor

        self._threads = self._threads or ThreadPoolExecutor(self.concurrency, f"memobeam-{self.name}")
        return await asyncio.wrap_future(self._threads.submit(copy_context().run, self._call, inputs))

    def _call(self, inputs: dict[str, Any]) -> Any:
        try:
            result = self._function(inputs["element"]) if self._positional else self._function(**inputs)
        except StopIteration as error:  # A future cannot carry one, and would never finish.
            raise Refused(describe(error)) from None
        return list(result) if inspect.isgenerator(result) else result

    def _check_signature(self) -> None:
        if not callable(self._function):
            raise ConfigError(
                f"Step {self.name!r} needs a function, and was given a {type(self._function).__name__}."
            )
        try:
            # A decorator may supply arguments of its own, so only the outermost signature is sure.
            signature = inspect.signature(self._function, follow_wrapped=False)
        except (TypeError, ValueError):  # Some builtins have none.
            return
        try:
            signature.bind(None) if self._positional else signature.bind(**dict.fromkeys(self.inputs))
        except TypeError as error:
            keywords = f"the keywords {', '.join(self.inputs)}"
            passed = "one positional argument" if self._positional else keywords
            raise ConfigError(
                f"Step {self.name!r} calls its function with {passed}, but it takes "
                f"({', '.join(signature.parameters)}): {error}. Change the parameters or the step's inputs."
            ) from None


def _is_async(function: Any) -> bool:
    while isinstance(function, partial):
        function = function.func
    candidates = (function, type(function).__call__)
    return any(inspect.iscoroutinefunction(f) or inspect.isasyncgenfunction(f) for f in candidates)


def _outcome(error: BaseException, cost: float) -> MemobeamError:
    if isinstance(error, CallError | Stop):
        error.args = (scrub(str(error)),)
        if isinstance(error, CallError):
            error.cost += cost
        return error
    kind = Transient if is_network_fault(error) else Refused
    return kind(describe(error), cost)
