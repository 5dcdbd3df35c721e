"""The user's own preprocessing_fn. Its source travels with the run, so workers need no copy."""

import ast
import functools
import hashlib
import linecache
import os
import sys
import traceback
import types
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from beam_jobs import storage
from beam_jobs.errors import JobError


@dataclass(frozen=True)
class UserFunction:
    path: str
    name: str
    source: str

    @property
    def sha256(self) -> str:
        return hashlib.sha256(f"{self.name}\n{self.source}".encode()).hexdigest()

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
    """Finds what mistakes it can without running the file, which would import TensorFlow."""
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
    return UserFunction(path, name, source)


@functools.cache
def _execute(function: UserFunction) -> types.ModuleType:
    module = types.ModuleType(f"beam_jobs_user_{function.sha256[:12]}")
    module.__file__ = function.path
    sys.modules[module.__name__] = module
    # AutoGraph reads a function's source, and on a worker the file is not there.
    lines = function.source.splitlines(keepends=True)
    linecache.cache[function.path] = (len(function.source), None, lines, function.path)
    if (folder := os.path.dirname(function.path)) not in sys.path:
        sys.path.append(folder)  # last, so that a neighbour cannot hide an installed package
    exec(compile(function.source, function.path, "exec"), module.__dict__)
    return module
