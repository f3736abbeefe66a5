"""Imports a project's own Python code, always from today's source."""

import importlib
import linecache
import os
import sys
import threading
from collections.abc import Sequence
from functools import reduce
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from memobeam.errors import ConfigError


def import_object(reference: str, folder: Path) -> Any:
    """The object that "module:name" names, looked for in `folder`, then among installed packages."""
    module_name, _, attribute = reference.partition(":")
    if not all(word.isidentifier() for word in [*module_name.split("."), *attribute.split(".")]):
        raise ConfigError(
            f'{reference!r} is not of the form "module:name". For clean in mysteps.py, write "mysteps:clean".'
        )
    with _finder.lock:
        _finder.enter(folder.resolve())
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
        from memobeam.steps.user_errors import describe

        if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}."):
            raise ConfigError(
                f"Cannot import {reference!r}: there is no {module_name.replace('.', '/')}.py in {folder}, "
                "and no installed package of that name. Create the file, or correct the name."
            ) from None
        raise ConfigError(f"Cannot import {reference!r}: {describe(error)}. Fix it and run again.") from None


class ProjectLoader(SourceFileLoader):
    """Skips .pyc files, which miss an edit that keeps a file's size within one second."""

    source = b""

    def get_code(self, fullname: str) -> CodeType:
        self.source = self.get_data(self.path)
        linecache.cache.pop(self.path, None)
        return compile(self.source, self.path, "exec", dont_inherit=True)

    def is_current(self) -> bool:
        return os.path.isfile(self.path) and self.get_data(self.path) == self.source


class _ProjectFinder:
    """Stays installed, because a user's function may import its neighbours when it is called."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.folder = Path()
        self.names: set[str] = set()

    def enter(self, folder: Path) -> None:
        """Forgets the modules imported so far, if they are another project's or any has been edited."""
        if self not in sys.meta_path:
            sys.meta_path.insert(sys.meta_path.index(PathFinder), self)
        importlib.invalidate_caches()
        loaders = [getattr(sys.modules.get(name), "__loader__", None) for name in self.names]
        edited = any(isinstance(loader, ProjectLoader) and not loader.is_current() for loader in loaders)
        if edited or folder != self.folder:
            for name in self.names:
                sys.modules.pop(name, None)
            self.names.clear()
        self.folder = folder

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name in sys.stdlib_module_names or (path and name.rpartition(".")[0] not in self.names):
            return None
        spec = PathFinder.find_spec(name, path or [str(self.folder)])
        if spec is None:
            return None
        if spec.origin is None:
            # A plain folder, such as docs/, must not hide an installed package of that name.
            if not path and self._installed(name):
                return None
            spec.submodule_search_locations = list(spec.submodule_search_locations or [])
        elif isinstance(spec.loader, SourceFileLoader):
            spec.loader = ProjectLoader(name, spec.origin)
        self.names.add(name)
        return spec

    def _installed(self, name: str) -> bool:
        specs = (finder.find_spec(name, None) for finder in sys.meta_path if finder is not self)
        return any(spec and not (spec.origin is None and self._holds(spec)) for spec in specs)

    def _holds(self, spec: ModuleSpec) -> bool:
        return str(self.folder / spec.name) in (spec.submodule_search_locations or [])


_finder = _ProjectFinder()
