"""The work folder of a run: where its tasks keep blocks and markers, and report their progress."""

import contextlib
import dataclasses
import functools
import glob
import json
import os
import pickle
import tempfile
import zlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import IO, Any, TypeVar, cast

import google_crc32c
import numpy as np
import pydantic

from beam_jobs import storage
from beam_jobs.errors import RunError, in_command
from beam_jobs.job import monitor

T = TypeVar("T")

MARKERS = "markers"
FILES = "files"  # the marker in which the driver lists the input
DRAFT = "draft.json"  # the manifest, until the driver commits it
FAILURE = "failure.json"  # the error of a task in another process
_CHECKED_BYTES = 8 << 20
_CHECKED_AT_ONCE = 8


class LostWorkError(RunError):
    """A file that a task needs is damaged, or has gone from the work folder."""


class PickledOnce:
    """A base for a frozen dataclass of a stage's arguments, which grows with the job's features.

    Beam would pickle and unpickle it several times for every transform that it is passed to.
    """

    def __reduce__(self) -> tuple:
        return _unpickle, (type(self), self._pickled)

    @functools.cached_property
    def _pickled(self) -> bytes:
        return zlib.compress(pickle.dumps(_plain(self)), 1)


@functools.lru_cache(16)
def _unpickle(kind: type, pickled: bytes) -> Any:
    value = kind(**pickle.loads(zlib.decompress(pickled)))
    vars(value)["_pickled"] = pickled
    return value


@dataclass(frozen=True, slots=True)
class WorkFile:
    """A file of the work folder. A marker that lists one counts only while the file is intact."""

    name: str
    checksum: int


@dataclass(frozen=True)
class WorkFolder:
    path: str
    run_name: str = ""
    run_folder: str = ""  # the run's own folder in the output, which becomes the dataset
    s3_options: Mapping[str, str] = field(default_factory=dict, repr=False)
    # These change how the work is cut up, and never the rows that come out.
    block_bytes: int = 16 << 20
    chunk_bytes: int = 16 << 20  # of the records that a writer builds at once
    in_command: bool = field(default_factory=in_command.get)  # for the wording of tasks' errors

    def path_of(self, name: str) -> str:
        return storage.join(self.path, name)

    def output_path(self, name: str) -> str:
        return storage.join(self.run_folder, name)

    @contextlib.contextmanager
    def local_folder(self) -> Iterator[str]:
        """A temporary folder on this machine; in the work folder if it can be."""
        # TensorFlow would take brackets in the path for a pattern.
        is_usable = storage.is_local(self.path) and not glob.has_magic(self.path)
        parent = self.path if is_usable else None
        if parent:
            os.makedirs(parent, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="beam-jobs-", dir=parent) as folder:
            yield folder

    def expect(self, stage: str, total: int) -> None:
        """Announces a stage's amount of work, if the driver is in this process to show it."""
        monitor.of(self.run_name).report(stage, total=total)

    def advance(self, stage: str, amount: int) -> None:
        """Reports work done. It raises once the driver has given up, which ends the task."""
        monitor.of(self.run_name).report(stage, done=amount)

    @contextlib.contextmanager
    def waiting(self, stage: str) -> Iterator[None]:
        """Shows a stage that cannot tell how far it is."""
        self.expect(stage, 1)
        yield
        self.advance(stage, 1)

    def write(self, name: str, fill: Callable[[Any], object]) -> WorkFile:
        """Creates a file, which `fill` is given to write to."""
        with storage.create(self.path_of(name)) as file:
            fill(summing := _SummingWriter(file))
        return WorkFile(name, summing.checksum)

    def save(self, marker: str, result: object) -> None:
        """Notes that some work is finished. `result` is made of dataclasses and plain values."""
        text = json.dumps(result, default=_plain)
        head = f'"run": "{self.run_name}", "checksum": {google_crc32c.value(text.encode())}'
        storage.write(self._marker_path(marker), f'{{{head}, "result": {text}}}'.encode())

    def has(self, marker: str) -> bool:
        return storage.stat(self._marker_path(marker)) is not None

    def load(self, marker: str, kind: type[T], checks_files: bool = False) -> T:
        """The result that was saved under `marker`. Only another run's files need a check."""
        with contextlib.suppress(FileNotFoundError, ValueError, KeyError):
            saved = json.loads(storage.read(self._marker_path(marker)))
            if saved["checksum"] == google_crc32c.value(json.dumps(saved["result"]).encode()):
                result: T = _parser(cast(Hashable, kind))(saved["result"])
                is_trusted = not checks_files or saved["run"] == self.run_name
                if is_trusted or self._are_intact(files_in(result)):
                    return result
        raise self.lost()

    def once(self, marker: str, kind: type[T], compute: Callable[[], T]) -> T:
        """What `compute` gives, unless an earlier attempt has left that intact."""
        with contextlib.suppress(LostWorkError):
            return self.load(marker, kind, checks_files=True)
        self.save(marker, result := compute())
        return result

    def lost(self) -> LostWorkError:
        return LostWorkError(
            f"Files of the work folder {self.path} are damaged or gone. Run the job again."
        )

    def _marker_path(self, marker: str) -> str:
        return self.path_of(f"{MARKERS}/{marker}.json")

    def _are_intact(self, files: Iterable[WorkFile]) -> bool:
        with ThreadPoolExecutor(_CHECKED_AT_ONCE) as pool:
            return not any(pool.map(self._is_damaged, files))

    def _is_damaged(self, expected: WorkFile) -> bool:
        checksum = 0
        try:
            with storage.open_file(self.path_of(expected.name)) as file:
                while chunk := file.read(_CHECKED_BYTES):
                    checksum = google_crc32c.extend(checksum, chunk)
                    self.advance("resume", 0)
        except FileNotFoundError:  # a later stage has freed it; if not, that stage will say so
            return False
        return checksum != expected.checksum


def files_in(value: object) -> Iterator[WorkFile]:
    """Every file that a result names, at any depth."""
    if isinstance(value, WorkFile):
        yield value
    if dataclasses.is_dataclass(value):
        value = _plain(value)
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from files_in(item)


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    return {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}


@functools.cache
def _parser(kind: Any) -> Callable[[Any], Any]:
    return pydantic.TypeAdapter(kind).validate_python


class _SummingWriter:
    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.checksum = file, 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    def write(self, data: Any) -> int:
        # As an array, because the library takes neither a memoryview nor Arrow's buffers.
        self.checksum = google_crc32c.extend(self.checksum, np.frombuffer(data, np.uint8))
        return self._file.write(data)
