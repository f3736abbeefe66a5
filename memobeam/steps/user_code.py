"""Imports a project's own Python code, always from today's source."""

import builtins
import importlib
import importlib.util
import linecache
import os
import sys
import threading
from collections.abc import Mapping, Sequence
from functools import reduce
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from memobeam.errors import ConfigError
from memobeam.steps.user_errors import describe, is_library_file


def import_object(reference: str, folder: Path, deps: Mapping[Path, str] | None = None) -> Any:
    """The object that "module:name" names, looked for in `folder`, then among installed packages.

    `deps` holds the hashes of files that the module may read while it is imported.
    """
    module_name, _, attribute = reference.partition(":")
    if not all(word.isidentifier() for word in [*module_name.split("."), *attribute.split(".")]):
        raise ConfigError(
            f'{reference!r} is not of the form "module:name". For clean in mysteps.py, write "mysteps:clean".'
        )
    with _finder.lock:
        _finder.enter(folder.resolve(), deps or {})
        module = _import(module_name, reference, folder)
    try:
        return reduce(getattr, attribute.split("."), module)
    except AttributeError:
        place = getattr(module, "__file__", None) or module_name
        raise ConfigError(
            f"{place} has no {attribute!r}, which {reference!r} asks for. Define it there, or correct the "
            "name. If that is not your file, give your module a name that no library has."
        ) from None


def _import(module_name: str, reference: str, folder: Path) -> ModuleType:
    try:
        return importlib.import_module(module_name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}."):
            raise ConfigError(
                f"Cannot import {reference!r}: there is no {module_name.replace('.', '/')}.py in {folder}, "
                "and no installed package of that name. Create the file, or correct the name."
            ) from None
        raise ConfigError(f"Cannot import {reference!r}: {describe(error)}. Fix it and run again.") from None


class _Project:
    """One folder's modules, as they were when imported."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.names: set[str] = set()
        self.sources: dict[str, bytes] = {}
        self.deps: dict[Path, str] = {}
        self._retired: dict[str, ModuleType] = {}

    def is_current(self, folder: Path, deps: Mapping[Path, str]) -> bool:
        return (
            folder == self.folder
            and deps.items() <= self.deps.items()
            and all(
                os.path.isfile(path) and Path(path).read_bytes() == old for path, old in self.sources.items()
            )
        )

    def retire(self) -> None:
        self._retired = {name: sys.modules.pop(name) for name in self.names if name in sys.modules}

    def import_(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        """Keeps a function that imports when it is called with the modules that its key was made from."""
        if self._retired:
            absolute = (
                importlib.util.resolve_name("." * level + name, globals["__package__"]) if level else name
            )
            if absolute in self._retired:
                return self._retired[absolute if fromlist else absolute.partition(".")[0]]
        return builtins.__import__(name, globals, locals, fromlist, level)


class _ProjectLoader(SourceFileLoader):
    """Skips .pyc files, which miss an edit that keeps a file's size within one second."""

    def __init__(self, name: str, path: str, project: _Project) -> None:
        super().__init__(name, path)
        self._project = project

    def exec_module(self, module: ModuleType) -> None:
        source = self._project.sources[self.path] = self.get_data(self.path)
        linecache.cache.pop(self.path, None)
        vars(module)["__builtins__"] = {**vars(builtins), "__import__": self._project.import_}
        exec(compile(source, self.path, "exec", dont_inherit=True), vars(module))


class _ProjectFinder:
    """Stays installed, because a user's function may import its neighbours when it is called."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.project = _Project(Path())

    def enter(self, folder: Path, deps: Mapping[Path, str]) -> None:
        """Starts afresh if the modules imported so far are another project's, or out of date."""
        if self not in sys.meta_path:
            sys.meta_path.insert(sys.meta_path.index(PathFinder), self)
        importlib.invalidate_caches()
        if not self.project.is_current(folder, deps):
            self.project.retire()
            known = self.project.deps if folder == self.project.folder else {}
            self.project = _Project(folder)
            self.project.deps = {**known, **deps}
        self._forget_namesakes()

    def _forget_namesakes(self) -> None:
        """Drops what the caller imported itself under the project's names: it may be old, or another's."""
        folder = self.project.folder
        own = {path.stem for path in folder.glob("*.py")} | {
            path.parent.name for path in folder.glob("*/__init__.py")
        }
        for package in (own & sys.modules.keys()) - self.project.names - {"__main__"}:
            file = getattr(sys.modules[package], "__file__", None)
            if file and not is_library_file(file):
                for name in [name for name in sys.modules if name.partition(".")[0] == package]:
                    del sys.modules[name]

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name in sys.stdlib_module_names or (path and name.rpartition(".")[0] not in self.project.names):
            return None
        spec = PathFinder.find_spec(name, path or [str(self.project.folder)])
        if spec is None:
            return None
        if spec.origin is None:
            # A plain folder, such as docs/, must not hide an installed package of that name.
            if not path and self._installed(name):
                return None
            spec.submodule_search_locations = list(spec.submodule_search_locations or [])
        elif isinstance(spec.loader, SourceFileLoader):
            spec.loader = _ProjectLoader(name, spec.origin, self.project)
        self.project.names.add(name)
        return spec

    def _installed(self, name: str) -> bool:
        specs = (finder.find_spec(name, None) for finder in sys.meta_path if finder is not self)
        return any(spec and not (spec.origin is None and self._holds(spec)) for spec in specs)

    def _holds(self, spec: ModuleSpec) -> bool:
        return str(self.project.folder / spec.name) in (spec.submodule_search_locations or [])


_finder = _ProjectFinder()
