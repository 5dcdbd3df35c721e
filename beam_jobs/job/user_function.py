"""The user's own preprocessing_fn. Its source travels with the run, so workers need no copy.

So do the modules of the user's own that it imports. A run thus uses the very text that it hashed,
even in a process that has imported an earlier one.
"""

import ast
import functools
import hashlib
import importlib.abc
import importlib.machinery
import importlib.util
import linecache
import os
import site
import sys
import sysconfig
import traceback
import types
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from beam_jobs import storage
from beam_jobs.errors import JobError


@dataclass(frozen=True)
class Module:
    name: str
    path: str
    source: str
    folders: tuple[str, ...] | None = None  # of a package


@dataclass(frozen=True)
class UserFunction:
    path: str
    name: str
    source: str
    imported: tuple[Module, ...] = ()

    @property
    def sha256(self) -> str:
        """The hash of the function's name and file, by which a reused transform knows it."""
        return hashlib.sha256(f"{self.name}\n{self.source}".encode()).hexdigest()

    @property
    def identity(self) -> list[str]:
        """All that decides what a fit makes of the function: its hash, and its own modules."""
        return [self.sha256, *(f"{each.name}\n{each.source}" for each in self.imported)]

    def load(self) -> Callable[..., Any]:
        function = getattr(_execute(self), self.name, None)
        if not callable(function):
            raise JobError(f"preprocessing_fn: {self.path} has no function {self.name!r}.")
        return function

    def blame(self, error: Exception) -> JobError:
        """`error`, with the line of the user's file that it came through."""
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == self.path]
        place = f"{self.path}, line {lines[-1]}" if lines else self.path
        return JobError(f"preprocessing_fn: {place}: {type(error).__name__}: {error}")


def read_user_function(reference: str) -> UserFunction:
    """Reads the user's function, and finds what mistakes it can without running its file.

    Running it would import TensorFlow.
    """
    path, _, name = reference.rpartition(":")
    try:
        source = storage.read(path).decode("utf-8-sig")
        ast.parse(source, path)
    except OSError as error:
        raise JobError(
            f"preprocessing_fn: cannot read {path}: {error.strerror or error}."
        ) from None
    except (SyntaxError, ValueError) as error:
        raise JobError(f"preprocessing_fn: {path} is not valid Python: {error}.") from None
    if name not in source and "import *" not in source:
        raise JobError(f"preprocessing_fn: {path} has no function {name!r}.")
    return UserFunction(path, name, source, _own_modules(source, os.path.dirname(path)))


def _own_modules(source: str, folder: str) -> tuple[Module, ...]:
    """The modules that `source` imports, directly or not, but for those that are installed."""
    roots = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
    # The installed come first, so that a neighbour cannot hide one of them.
    search = sorted([folder, *sys.path], key=lambda entry: not entry.startswith(roots))
    found: dict[str, Module] = {}
    seen, waiting = {"beam_jobs", *sys.stdlib_module_names}, list(_imports(source, ""))
    for name in waiting:
        parent = name.rpartition(".")[0]
        folders = parent in found and found[parent].folders if parent else search
        if name in seen or not folders:
            continue
        seen.add(name)
        # By its last name, since a namespace package would look for its parent in `sys.modules`.
        spec = importlib.machinery.PathFinder.find_spec(name.rpartition(".")[2], folders)
        if not spec or not (spec.origin or ".py").endswith(".py"):
            continue
        inner = spec.submodule_search_locations and tuple(spec.submodule_search_locations)
        path = spec.origin or (inner or "")[0]
        if not path.startswith(roots):
            text = importlib.util.decode_source(storage.read(path)) if spec.origin else ""
            found[name] = Module(name, path, text, inner or None)
            waiting += _imports(text, name if inner else parent)
    return tuple(found[name] for name in sorted(found))


def _imports(source: str, package: str) -> Iterator[str]:
    """The names that may be modules in a text's `import` statements, each after its packages."""
    try:
        nodes = ast.walk(ast.parse(source))
    except SyntaxError:  # which importing it will report
        return
    for node in nodes:
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        start: list[str] = []
        if isinstance(node, ast.ImportFrom):
            above = package.split(".")
            start = [*above[: len(above) - node.level + 1] * bool(node.level), node.module or ""]
        for alias in node.names:
            parts = ".".join(filter(None, [*start, alias.name])).split(".")
            yield from (".".join(parts[: count + 1]) for count in range(len(parts)))


class _Importer(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Imports the user's modules from the text that came with the latest function."""

    modules: dict[str, Module] = {}

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> importlib.machinery.ModuleSpec | None:
        if not (module := self.modules.get(name)):
            return None
        folders = module.folders and list(module.folders)
        return importlib.util.spec_from_file_location(
            name, module.path, loader=self, submodule_search_locations=folders or None
        )

    def exec_module(self, module: types.ModuleType) -> None:
        own = self.modules[module.__name__]
        _run(own.source, own.path, module)


_importer = _Importer()


def _run(source: str, path: str, module: types.ModuleType) -> None:
    # AutoGraph reads a function's source, and on a worker the file is not there.
    linecache.cache[path] = (len(source), None, source.splitlines(keepends=True), path)
    exec(compile(source, path, "exec"), module.__dict__)


@functools.lru_cache(1)
def _execute(function: UserFunction) -> types.ModuleType:
    modules = {each.name: each for each in function.imported}
    for name in {*_importer.modules, *modules}:
        sys.modules.pop(name, None)
    _importer.modules = modules
    if _importer not in sys.meta_path:
        sys.meta_path.insert(0, _importer)
    if (folder := os.path.dirname(function.path)) not in sys.path:
        sys.path.append(folder)  # for imports that no statement shows
    module = types.ModuleType(f"beam_jobs_user_{function.sha256[:12]}")
    module.__file__ = function.path
    sys.modules[module.__name__] = module
    _run(function.source, function.path, module)
    return module
