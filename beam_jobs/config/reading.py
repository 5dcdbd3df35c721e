"""From a path or a mapping, with command-line overrides, to a validated `Job`."""

import codecs
import glob
import os
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from beam_jobs import limits, storage
from beam_jobs.config.arrangement import TRAIN
from beam_jobs.config.document import Document, Location
from beam_jobs.config.job import Job
from beam_jobs.config.section import UnknownKeyError
from beam_jobs.errors import JobError, suggest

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
        problems = [_describe(problem, name, lines) for problem in error.errors()]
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


def _describe(problem: ErrorDetails, source: str, lines: Mapping[Location, int]) -> str:
    location = tuple(str(part) for part in problem["loc"] if not str(part).startswith(("<", "[")))
    cause = problem.get("ctx", {}).get("error")
    given = problem["input"]
    if isinstance(cause, UnknownKeyError):
        location += (cause.key,)
    if cause is not None:
        message = str(cause)
    elif problem["type"] == "missing":
        hint = f", here or with --{location[0]}" if location[0] in _PATH_SECTIONS else ""
        message = f"this key is required{hint}"
    elif problem["type"] == "literal_error":
        choices = [
            c.strip("'") for c in problem["ctx"]["expected"].replace(" or ", ", ").split(", ")
        ]
        message = f"{given!r:.60} is not one of {problem['ctx']['expected']}."
        if (hint := suggest(str(given), choices)).startswith("Did"):
            message += f" {hint}"
    elif problem["type"] in ("model_type", "dict_type"):
        message = f"should be a mapping such as {{key: value}}, not {given!r:.60}"
    elif problem["type"] == "string_pattern_mismatch":
        message = "should be written as file.py:function"
    else:
        message = f"{problem['msg'].removeprefix('Input ')}; got {given!r:.60}"
    known = [lines[location[:n]] for n in range(len(location), 0, -1) if location[:n] in lines]
    place = f"{source}, line {known[0]}" if known else source
    return f"{place}: {'.'.join(location)}: {message}" if location else f"{place}: {message}"
