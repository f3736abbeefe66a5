"""Imports a provider's SDK as quickly as it can be."""

import gc
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

LEAN_ANTHROPIC = "_memobeam_anthropic"
LAZY_PACKAGES = (
    *("types", "types.shared", "types.organization"),
    *("types.beta", "types.beta.organization", "types.beta.sessions", "types.beta.environments"),
)

_lock = threading.RLock()


@cache
def import_sdk(provider: str) -> ModuleType:
    with _importing():
        return import_module(provider)


@cache
def async_client_class(provider: str) -> type:
    if provider == "openai":
        return import_sdk(provider).AsyncOpenAI
    with _importing():
        if provider not in sys.modules:
            # An SDK with another layout is imported whole.
            with suppress(Exception):
                return _lean_anthropic_client()
        return import_sdk(provider).AsyncAnthropic


@contextmanager
def _importing() -> Iterator[None]:
    # An SDK builds thousands of classes and frees none, so collections meanwhile are wasted.
    with _lock:
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if was_enabled:
                gc.enable()


def _lean_anthropic_client() -> type:
    """The SDK's own client, without the thousands of types that `import anthropic` builds first.

    It is loaded under a private name, so a user's own `import anthropic` is the ordinary one.
    """
    spec = find_spec("anthropic")
    assert spec and spec.origin
    for package in ("", *LAZY_PACKAGES):
        name = f"{LEAN_ANTHROPIC}.{package}".rstrip(".")
        folder = Path(spec.origin).parent.joinpath(*package.split("."))
        sys.modules.setdefault(name, _LazyPackage(name, folder))
    return import_module(f"{LEAN_ANTHROPIC}._client").AsyncAnthropic


class _LazyPackage(ModuleType):
    """Stands for a package whose __init__ only has lines like `from .module import Name as Name`."""

    def __init__(self, name: str, folder: Path) -> None:
        super().__init__(name)
        self.__path__ = [str(folder)]
        self._exports = (folder / "__init__.py").read_text(encoding="utf-8")

    def __getattr__(self, name: str) -> Any:
        before, found, _ = self._exports.partition(f" {name} as {name}")
        if not found:
            raise AttributeError(name)
        module = before.rpartition("from ")[2].split()[0]
        return getattr(import_module(module, self.__name__), name)
