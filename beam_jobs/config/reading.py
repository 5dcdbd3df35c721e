"""Reads a validated `Job` from a path or a mapping, with command-line overrides."""

import codecs
import functools
import glob
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from beam_jobs import limits, storage
from beam_jobs.config.arrangement import TRAIN
from beam_jobs.config.document import Document, Location
from beam_jobs.config.job import Job
from beam_jobs.config.rows import BUILT_IN
from beam_jobs.config.section import UnknownKeyError, as_list
from beam_jobs.errors import JobError, did_you_mean, in_command

JobSource = str | os.PathLike[str] | Mapping[str, Any]

_PATH_SECTIONS = ("input", "output")
_PATH_KEYS = (
    ("input", "path"),
    ("output", "path"),
    ("output", "work_dir"),
    ("transform", "reuse"),
    ("preprocessing_fn",),
)
_PROBLEMS_SHOWN = 5
# By the start of pydantic's name for a problem; its own words are about Python's types.
_WORDING = {
    "model_": "should be a mapping such as {{key: value}}",
    "dict_": "should be a mapping such as {{key: value}}",
    "tuple_": "should be a list",
    "int_": "should be a whole number",
    "float_": "should be a number",
    "decimal_": "should be a number of at most 40 digits",
    "finite_": "should be a finite number",
    "bool_": "should be true or false",
    "string_type": "should be one value",
    "string_too_short": "should not be empty",
    "string_too_long": "should be one character",
    "string_pattern": "should be written as file.py:function",
    "too_short": "should not be empty",
    "too_long": "should have at most {max_length} entries",
    "greater_than_equal": "should be {ge} or more",
}


def read_job(
    source: JobSource,
    overrides: Sequence[tuple[str, Any]] = (),
    defaults: Mapping[str, Any] | None = None,
) -> Job:
    """The job with all its paths absolute.

    Each override is a dotted key and its value; paths in one start at the working directory.
    `defaults` stand in for top-level sections that the job leaves out.
    """
    if isinstance(source, Mapping):
        name, lines, content, base = "job", {}, _plain(source), ""
    else:
        name = os.fspath(source)
        document = Document(_read_text(name), name)
        lines, content = document.lines, document.content
        base = storage.absolute(name).rpartition("/")[0] or "/"
    if not isinstance(content, dict):
        raise JobError(f"{name}: a job is a mapping with the keys input, features and output.")
    _anchor_paths(content, base)
    for key, value in overrides:
        _override(content, key, _plain(value))
    content = {**(defaults or {}), **{k: v for k, v in content.items() if v is not None}}
    _anchor_paths(content, "")
    try:
        return Job.model_validate(content)
    except ValidationError as error:
        keys = [key for key, _ in overrides]
        place_of = functools.partial(_place, source=name, lines=lines, overridden=keys)
        problems = [_describe(problem, place_of) for problem in error.errors()]
        raise JobError("\n".join(list(dict.fromkeys(problems))[:_PROBLEMS_SHOWN])) from None


def parse_setting(setting: str) -> tuple[str, Any]:
    """`a.b=V` from the command line, where V is YAML."""
    key, equals, text = setting.partition("=")
    if not equals or not key:
        raise JobError(f"--set takes KEY=VALUE, such as windows.batch_size=8, not {setting!r}.")
    try:
        return key, Document(text, f"--set {key}").content if text.strip() else text or None
    except JobError:
        if text.lstrip().startswith(("[", "{")):
            raise
        return key, text  # such as *.csv or %d/%m/%Y


def _read_text(path: str) -> str:
    try:
        raw = storage.read(storage.absolute(path), size=limits.JOB_FILE_BYTES + 1)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise JobError(f"Cannot read the job file {path}: {reason}.") from None
    if len(raw) > limits.JOB_FILE_BYTES:
        raise JobError(f"{path} is over {limits.JOB_FILE_BYTES >> 20} MiB; is it a job file?")
    is_utf16 = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return raw.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise JobError(f"{path}, line {line}: not UTF-8 text; save the job as UTF-8.") from None


def _plain(value: Any, depth: int = 0) -> Any:
    """A private copy made of dicts and lists, so that the caller's mapping is left alone."""
    if depth > limits.NESTING:
        raise JobError(f"The job is nested deeper than {limits.NESTING} levels.")
    if isinstance(value, Mapping):
        return {key: _plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, depth + 1) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _anchor_paths(content: dict[str, Any], base: str) -> None:
    for section in _PATH_SECTIONS:
        if isinstance(content.get(section), str | list):
            content[section] = {"path": content[section]}
    for *sections, key in _PATH_KEYS:
        parent = content.get(sections[0]) if sections else content
        if isinstance(parent, dict) and key in parent:
            anchor = _anchor_input if sections == ["input"] else storage.absolute
            parent[key] = _map_paths(parent[key], lambda path, anchor=anchor: anchor(path, base))
    match content:
        case {"input": {"join": joins}}:
            for join in as_list(joins):
                if isinstance(join, dict) and "path" in join:
                    join["path"] = _map_paths(join["path"], lambda path: _anchor_input(path, base))
    match content:
        case {"input": {"tokenize": {"by": by} as tokenize}} if by not in BUILT_IN:
            tokenize["by"] = _map_paths(by, lambda path: storage.absolute(path, base))


def _anchor_input(path: str, base: str) -> str:
    """Keeps brackets in the job file's own folder from being read as part of a glob."""
    literal = storage.absolute(path, base)
    is_pattern = glob.has_magic(path) and storage.is_local(literal) and not os.path.exists(literal)
    return storage.absolute(path, glob.escape(base or os.getcwd())) if is_pattern else literal


def _map_paths(value: Any, change: Any) -> Any:
    if isinstance(value, dict):
        return {key: _map_paths(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_paths(item, change) for item in value]
    if isinstance(value, str) and "\0" in value:
        raise JobError(f"The path {value!r} holds a NUL character.")
    return change(value) if isinstance(value, str) and value else value


def _override(content: dict[str, Any], dotted: str, value: Any) -> None:
    *parents, last = dotted.split(".")
    node = content
    for depth, key in enumerate(parents, 1):
        if node.get(key) is None:
            node[key] = {}
        elif parents[:depth] == ["input", "path"] and not isinstance(node[key], dict):
            node[key] = {TRAIN: node[key]}
        elif not isinstance(node[key], dict):
            raise JobError(f"Cannot set {dotted}: {'.'.join(parents[:depth])} is not a mapping.")
        node = node[key]
    node[last] = value
    _anchor_paths(content, "")


def _describe(problem: ErrorDetails, place_of: Callable[[Location], str]) -> str:
    location = tuple(str(part) for part in problem["loc"] if not str(part).startswith(("<", "[")))
    cause = problem.get("ctx", {}).get("error")
    given = problem["input"]
    if isinstance(cause, UnknownKeyError):
        location += (cause.key,)
    if cause is not None:
        message = str(cause)
    elif problem["type"] == "missing":
        has_flag = location[0] in _PATH_SECTIONS and in_command.get()
        hint = f", here or with --{location[0]}" if has_flag else ""
        message = f"this key is required{hint}"
    elif problem["type"] == "literal_error":
        expected = problem["ctx"]["expected"]
        hint = did_you_mean(str(given), re.findall(r"'([^']*)'", expected))
        message = f"{given!r:.60} is not one of {expected}. {hint}".rstrip()
    else:
        ours = (text for start, text in _WORDING.items() if problem["type"].startswith(start))
        wording = next(ours, problem["msg"].removeprefix("Input "))
        message = f"{wording.format_map(problem.get('ctx', {}))}, not {given!r:.60}"
    place, key = place_of(location), ".".join(location)
    return ": ".join(filter(None, (place, "" if place == f"--set {key}" else key, message)))


def _place(
    location: Location, source: str, lines: Mapping[Location, int], overridden: Sequence[str]
) -> str:
    """The flag or the line that a problem comes from."""
    for key in overridden:
        parts = tuple(key.split("."))
        flag = f"--{parts[0]}" if key in ("input.path", "output.path") else f"--set {key}"
        if location[: len(parts)] == parts:
            return flag
        if location and parts[: len(location)] == location:
            return f"{source} with {flag}" if location in lines else flag
    known = [lines[location[:n]] for n in range(len(location), 0, -1) if location[:n] in lines]
    return f"{source}, line {known[0]}" if known else source
