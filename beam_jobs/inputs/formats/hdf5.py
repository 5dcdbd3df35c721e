"""HDF5, with an episode in each file or in each group. No other file is ever opened for it."""

import contextlib
import fnmatch
import functools
import importlib
import itertools
import math
import posixpath
import re
import traceback
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import IO, Any

import numpy as np

from beam_jobs import limits
from beam_jobs.config.input import Input
from beam_jobs.errors import DataError, JobError
from beam_jobs.inputs.files import InputFile
from beam_jobs.inputs.formats import netcdf, streams
from beam_jobs.inputs.formats.arrays import (
    Array,
    ArrayReader,
    Episode,
    Unusable,
    bytes_of,
    check_layout,
)
from beam_jobs.inputs.formats.base import Numbered, blaming_file, even_parts, local_name
from beam_jobs.inputs.raw import Part, Request
from beam_jobs.storage import natural_key

_NAMES_LISTED = 2000
_MOST_LINKS = 16  # in a chain
_READ_AHEAD_BYTES = 32 * limits.MIB
_ELSEWHERE = "another file, which is never followed. Copy the data into this one"


class Hdf5(ArrayReader):
    name = "hdf5"
    suffixes = "hdf5?|h5|nc4?"
    signatures = (b"\x89HDF",)
    kind = "HDF5"
    keys = ("groups",)

    def is_implied_by(self, options: Input) -> bool:
        return options.groups is not None

    def parts(self, request: Request, file: InputFile, size: int) -> Iterator[Part]:
        """Cuts the file by group, or else by row."""
        if not (pattern := _for_split(request, file).options.groups):
            return even_parts(self.estimate_rows(request, file), file, size)
        with blaming_file(file.path, self.kind), _open(file.path) as opened:
            return even_parts(len(_matches(opened, str(pattern), file.path)), file, size)

    def read_files(
        self, request: Request, files: Sequence[InputFile], part: Part
    ) -> Iterator[Numbered]:
        for file in files:
            if isinstance(request.options.groups, dict) and not part.start:
                with blaming_file(file.path, self.kind), _open(file.path) as opened:
                    _check_apart(opened, request.options.groups, file.path)
            yield from super().read_files(_for_split(request, file), [file], part)

    def estimate_rows(self, request: Request, file: InputFile) -> int:
        return super().estimate_rows(_for_split(request, file), file)

    def episodes(self, request: Request, path: str, part: Part) -> Generator[Episode, None, None]:
        pattern = request.options.groups
        with _open(path) as file:
            names = _matches(file, str(pattern), path)[part.start : part.stop] if pattern else [""]
            for name in names:
                if group := _group(file, name, path):
                    yield Episode(
                        f"{path}, group {name}" if name else path,
                        functools.cache(functools.partial(_names, group, request)),
                        functools.partial(_find, group, request),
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


def _for_split(request: Request, file: InputFile) -> Request:
    """The request with only those groups that belong to the split of `file`."""
    groups = request.options.groups
    if not isinstance(groups, dict):
        return request
    return replace(
        request, options=request.options.model_copy(update={"groups": groups[file.split]})
    )


def _check_apart(file: Any, groups: dict[str, str], path: str) -> None:
    splits: dict[str, str] = {}
    for split, pattern in groups.items():
        for name in _matches(file, pattern, path):
            if splits.setdefault(name, split) != split:
                raise DataError(
                    f"{path}: `input.groups` puts {name} into both {splits[name]} and {split}."
                )


@contextlib.contextmanager
def _open(path: str) -> Iterator[Any]:
    with streams.open_seekable(path) as stored:
        try:
            file = _h5py_file(local_name(stored) or stored)
        except BlockingIOError:
            raise JobError(
                f"Another process has {path} open for writing, so rows may not be in it yet. "
                "Close it there."
            ) from None
        except Exception as error:
            # h5py's frames hold settings that crash HDF5 at exit if the error is still kept then.
            for each in filter(None, (error, error.__context__)):
                traceback.clear_frames(each.__traceback__)
            raise
        with file:
            yield file


def _h5py_file(source: str | IO[bytes]) -> Any:
    """Opens a file with h5py, without a lock if the first attempt fails.

    A process that has the file open already must lock it alike, and some mounts cannot lock.
    """
    import h5py

    try:
        return h5py.File(source, "r")
    except BlockingIOError:
        raise
    except OSError:
        return h5py.File(source, "r", locking=False)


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
    """The group called `name`; None if that is an array, or absent."""
    try:
        node = _follow(file, name)
    except Unusable as problem:
        raise DataError(f"{path}: {name!r} {problem}.") from None
    return node if _is_group(node) else None


def _matches(file: Any, pattern: str, path: str) -> list[str]:
    """The names of the groups that match `pattern`, or that the one array which matches lists.

    Arrays that match are included, since to tell them from groups each worker would have to open
    them all.
    """
    found = [""]
    for part in filter(None, pattern.split("/")):
        found = [
            posixpath.join(parent, name)
            for parent in found
            for name in fnmatch.filter(_group(file, parent, path) or (), part)
        ]
    if not any(_group(file, name, path) for name in found):
        if len(found) == 1 and (listed := _listed_groups(file, found[0], path)) is not None:
            return sorted(listed, key=natural_key)
        known = ", ".join(itertools.islice(_walk(file, "", ()), 5))
        raise DataError(f"{path} has no group that matches `input.groups: {pattern}`, but {known}.")
    return sorted(found, key=natural_key)


def _listed_groups(file: Any, name: str, path: str) -> set[str] | None:
    """The groups that an array of text names: from the top, or all within one group there."""
    import h5py

    array = _follow(file, name)
    if array is None or array.ndim != 1:
        return None
    if not array.size:
        return set()
    if not h5py.check_string_dtype(array.dtype) or array.is_virtual or array.external:
        return None
    names = {each.decode(errors="replace").strip("/") for each in array[()]}
    is_own = {each: isinstance(file.get(each, getlink=True), h5py.HardLink) for each in file}
    homes = [
        home
        for home in ["", *filter(is_own.get, is_own)]
        if _group(file, posixpath.join(home, min(names)), path)
    ]
    if len(homes) > 1 and homes[0]:
        raise DataError(
            f"{path}: {name} lists {min(names)}, which is in both {homes[0]} and {homes[1]}. "
            "List whole paths."
        )
    listed = {posixpath.join(*homes[:1], each) for each in names}
    if absent := [each for each in listed if not _group(file, each, path)]:
        raise DataError(f"{path}: {name} lists {min(absent)}, but there is no such group.")
    return listed


def _outwards(group: Any) -> Iterator[Any]:
    yield group
    while group.name != "/":
        yield (group := group.parent)


def _names(group: Any, request: Request) -> list[str]:
    """The names of a group's arrays and attributes, and of the attributes of the groups around it.

    A listing has a limit.
    """
    around = (name for outer in _outwards(group) for name in outer.attrs if name != "_NCProperties")
    names = dict.fromkeys([*itertools.islice(_walk(group, "", ()), _NAMES_LISTED), *around])
    for name in request.hints:
        try:
            names |= {name: None} if _find(group, request, name) else {}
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
        if not netcdf.is_variable(node):  # whose attributes only describe its values
            yield from (f"{prefix}{name}/{attribute}" for attribute in node.attrs)


def _find(group: Any, request: Request, name: str) -> Array | None:
    node = _follow(group, name)
    if hasattr(node, "shape"):
        is_number = (request.wanted or {}).get(name) in ("float", "integer")
        return _array(node, True if name in request.times else False if is_number else None)
    parent, _, attribute = name.rpartition("/")
    for owner in [_follow(group, parent)] if parent else _outwards(group):
        if owner is not None and attribute and attribute in owner.attrs:
            _check(owner.attrs.get_id(attribute))
            return Array.repeating(np.asarray(owner.attrs[attribute]))
    return None


def _check(stored: Any) -> int:
    if stored.shape is None:
        raise Unusable("has no value")
    item = (stored.dtype.metadata or {}).get("vlen", stored.dtype)
    if item not in (str, bytes) and np.dtype(item).hasobject:
        raise Unusable("holds references or records, not numbers or text")
    return check_layout(stored.shape, stored.dtype)


def _check_filters(dataset: Any) -> None:
    import h5py

    settings = dataset.id.get_create_plist()
    for number, *_, name in map(settings.get_filter, range(settings.get_nfilters())):
        if not h5py.h5z.filter_avail(number):
            with contextlib.suppress(ImportError):
                importlib.import_module("hdf5plugin")  # which registers its filters
        if not h5py.h5z.filter_avail(number):
            label = name.decode(errors="replace").partition(";")[0] or f"filter {number}"
            raise Unusable(f"is compressed by a plug-in ({label}). Run `pip install hdf5plugin`")


def _first_unwritten_row(dataset: Any) -> int | None:
    """The first row that lies in a chunk which was never written, or None.

    HDF5 gives the fill value for a chunk that it lacks. If that means missing, it is right, and the
    result is None.
    """
    fill = dataset.fillvalue
    if not dataset.chunks or not dataset.size:
        return None
    if dataset.dtype.kind in "iuf" and (np.isnan(fill) or fill in netcdf.fill_values(dataset)):
        return None
    counts = [-(-size // chunk) for size, chunk in zip(dataset.shape, dataset.chunks, strict=True)]
    if dataset.id.get_num_chunks() >= math.prod(counts):
        return None
    stored: Counter[int] = Counter()
    dataset.id.chunk_iter(lambda chunk: stored.update(chunk.chunk_offset[:1]))
    rows = range(0, len(dataset), dataset.chunks[0])
    return next(row for row in rows if stored[row] < math.prod(counts[1:]))


def _array(dataset: Any, as_time: bool | None) -> Array:
    if dataset.is_virtual or dataset.external:
        raise Unusable(f"has its values in {_ELSEWHERE}")
    row_bytes = _check(dataset)
    if dataset.size and not dataset.id.get_storage_size():
        raise Unusable("has a shape, but its values were never written")
    _check_filters(dataset)
    decode = netcdf.decoder(dataset, as_time)
    if not dataset.shape:
        return Array.repeating(decode(np.atleast_1d(dataset[()])).reshape(()))
    if dataset.dtype.hasobject and len(dataset):  # of varying length
        row_bytes = max(bytes_of(dataset[row : row + 1]) for row in (0, len(dataset) // 2))
    # A compressed chunk is unpacked whole for any read that touches it.
    ahead = min(dataset.chunks[0], _READ_AHEAD_BYTES // row_bytes) if dataset.chunks else 0
    held, first = np.empty(0), 0

    def read(start: int, stop: int) -> np.ndarray:
        nonlocal held, first
        if stop > first + len(held):
            held, first = dataset[start : max(stop, start + ahead)], start
        return decode(held[start - first : stop - first])

    return Array(len(dataset), row_bytes, read, _first_unwritten_row(dataset))
