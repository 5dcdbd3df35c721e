"""HDF5, with an episode in each file or in each group. No other file is ever opened for it."""

import contextlib
import fnmatch
import functools
import itertools
import posixpath
import re
import traceback
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from typing import Any

import numpy as np

from beam_jobs import limits
from beam_jobs.config.input import Input
from beam_jobs.errors import DataError
from beam_jobs.inputs.files import InputFile
from beam_jobs.inputs.formats import streams
from beam_jobs.inputs.formats.arrays import (
    Array,
    ArrayReader,
    Episode,
    Unusable,
    bytes_of,
    check_layout,
)
from beam_jobs.inputs.formats.base import blaming_file, even_pieces, local_name
from beam_jobs.inputs.raw import Part, Request
from beam_jobs.storage import natural_key

_NAMES_LISTED = 2000
_MOST_LINKS = 16  # in a chain
_READ_AHEAD_BYTES = 32 * limits.MIB
_ELSEWHERE = "another file, which is never followed. Copy the data into this one"


class Hdf5(ArrayReader):
    name = "hdf5"
    suffixes = "hdf5?|h5"
    signatures = (b"\x89HDF",)
    kind = "HDF5"
    keys = ("groups",)

    def is_implied_by(self, options: Input) -> bool:
        return options.groups is not None

    def pieces(self, request: Request, file: InputFile, size: int) -> Iterator[Part]:
        """By group, or else by row."""
        if not (pattern := request.options.groups):
            return even_pieces(self.estimate_rows(request, file), file, size)
        with blaming_file(file.path, self.kind), _open(file.path) as opened:
            return even_pieces(len(_matches(opened, pattern, file.path)), file, size)

    def episodes(self, request: Request, path: str, part: Part) -> Generator[Episode, None, None]:
        pattern = request.options.groups
        with _open(path) as file:
            for name in _matches(file, pattern, path)[part.start : part.stop] if pattern else [""]:
                if group := _group(file, name, path):
                    yield Episode(
                        f"{path}, group {name}" if name else path,
                        functools.cache(functools.partial(_names, group, request.hints)),
                        functools.partial(_find, group),
                    )

    def hint(self, names: Iterable[str]) -> str:
        pattern = episode_groups(names)
        return f"If each group is an episode, set `input.groups: {pattern}`." if pattern else ""


def episode_groups(names: Iterable[str]) -> str | None:
    """The value of `input.groups`, if most of a file's arrays lie in numbered groups.

    >>> episode_groups(["data/demo_0/obs/x", "data/demo_1/obs/x", "mask/train"])
    'data/demo_*'
    """
    stems = Counter(found and found[1] for found in map(re.compile(r"(.*?)\d+/").match, names))
    ((stem, count),) = stems.most_common(1)
    return f"{stem}*" if stem is not None and 2 * count > stems.total() else None


@contextlib.contextmanager
def _open(path: str) -> Iterator[Any]:
    import h5py

    with streams.open_seekable(path) as stored:
        try:
            file = h5py.File(local_name(stored) or stored, "r", locking=False)
        except Exception as error:
            # h5py's frames hold settings that crash HDF5 at exit if the error is still kept then.
            traceback.clear_frames(error.__traceback__)
            raise
        with file:
            yield file


def _follow(node: Any, path: str, links: int = 0) -> Any:
    """What `path` leads to, or None. A step at a time, since HDF5 itself follows any link."""
    import h5py

    node = node["/"] if path.startswith("/") else node
    for name in path.split("/"):
        if name in ("", "."):
            continue
        link = node.get(name, getlink=True) if isinstance(node, h5py.Group) else None
        if isinstance(link, h5py.ExternalLink):
            raise Unusable(f"is a link to {link.filename}, {_ELSEWHERE}")
        if link is None or links > _MOST_LINKS:
            return None
        node = (
            _follow(node, link.path, links + 1) if isinstance(link, h5py.SoftLink) else node[name]
        )
    return node


def _is_group(node: Any) -> bool:
    return hasattr(node, "keys")


def _group(file: Any, name: str, path: str) -> Any:
    """None if `name` is an array."""
    try:
        node = _follow(file, name)
    except Unusable as problem:
        raise DataError(f"{path}: {name!r} {problem}.") from None
    return node if _is_group(node) else None


def _matches(file: Any, pattern: str, path: str) -> list[str]:
    """Arrays too, since to tell them from groups each worker would have to open them all."""
    found = [""]
    for part in filter(None, pattern.split("/")):
        found = [
            posixpath.join(parent, name)
            for parent in found
            for name in fnmatch.filter(_group(file, parent, path) or (), part)
        ]
    if not any(_group(file, name, path) for name in found):
        known = ", ".join(_names(file, ())[:5])
        raise DataError(f"{path} has no group that matches `input.groups: {pattern}`, but {known}.")
    return sorted(found, key=natural_key)


def _outwards(group: Any) -> Iterator[Any]:
    yield group
    while group.name != "/":
        yield (group := group.parent)


def _names(group: Any, sought: Iterable[str]) -> list[str]:
    """Its arrays and attributes, and those of the groups around it. A listing has a limit."""
    around = (name for outer in _outwards(group) for name in outer.attrs)
    names = dict.fromkeys([*itertools.islice(_walk(group, "", ()), _NAMES_LISTED), *around])
    for name in sought:
        try:
            names |= {name: None} if _find(group, name) else {}
        except Unusable:
            names[name] = None
    return list(names)


def _walk(group: Any, prefix: str, above: tuple[Any, ...]) -> Iterator[str]:
    for name in sorted(filter(lambda name: isinstance(name, str), group), key=natural_key):
        try:
            node = _follow(group, name)
        except Unusable:
            yield prefix + name
            continue
        if node is None or node in (*above, group):
            continue
        if not _is_group(node):
            yield prefix + name
        elif len(above) < limits.NESTING:
            yield from _walk(node, f"{prefix}{name}/", (*above, group))
        yield from (f"{prefix}{name}/{attribute}" for attribute in node.attrs)


def _find(group: Any, name: str) -> Array | None:
    node = _follow(group, name)
    if hasattr(node, "shape"):
        return _array(node)
    parent, _, attribute = name.rpartition("/")
    for owner in [_follow(group, parent)] if parent else _outwards(group):
        if owner is not None and attribute and attribute in owner.attrs:
            _check(owner.attrs.get_id(attribute))
            return Array.repeating(np.asarray(owner.attrs[attribute]))
    return None


def _check(stored: Any) -> int:
    if stored.shape is None:
        raise Unusable("has no value")
    if stored.dtype.hasobject and "vlen" not in (stored.dtype.metadata or ()):
        raise Unusable("holds references or records, not numbers or text")
    return check_layout(stored.shape, stored.dtype)


def _array(dataset: Any) -> Array:
    if dataset.is_virtual or dataset.external:
        raise Unusable(f"has its values in {_ELSEWHERE}")
    row_bytes = _check(dataset)
    if dataset.size and not dataset.id.get_storage_size():
        raise Unusable("has a shape, but its values were never written")
    if not dataset.shape:
        return Array.repeating(np.asarray(dataset[()]))
    if dataset.dtype.hasobject and len(dataset):  # of varying length
        row_bytes = max(bytes_of(dataset[row : row + 1]) for row in (0, len(dataset) // 2))
    # A compressed chunk is unpacked whole for any read that touches it.
    ahead = min(dataset.chunks[0], _READ_AHEAD_BYTES // row_bytes) if dataset.chunks else 0
    held, first = np.empty(0), 0

    def read(start: int, stop: int) -> np.ndarray:
        nonlocal held, first
        if stop > first + len(held):
            held, first = dataset[start : max(stop, start + ahead)], start
        return held[start - first : stop - first]

    return Array(len(dataset), row_bytes, read)
