"""What the fit takes and gives. Its folders travel as archives, each named by its content.

A SavedModel is several files and differs from one saving to the next. As one file it cannot end
up a mix of two attempts, and it can cross a store that TensorFlow does not know.
"""

import contextlib
import dataclasses
import functools
import hashlib
import io
import os
import threading
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from beam_jobs import storage
from beam_jobs.config import Job
from beam_jobs.dataset import encoder, statistics
from beam_jobs.dataset.encoder import TRANSFORM, Encoder
from beam_jobs.dataset.manifest import Feature
from beam_jobs.job.run import Run
from beam_jobs.job.user_function import UserFunction
from beam_jobs.job.work import PickledOnce, WorkFile, WorkFolder
from beam_jobs.transforms.encodings.fitting import Learned
from beam_jobs.transforms.encodings.specs import FeatureSpec, Specs


@dataclass(frozen=True)
class Fitting(PickledOnce):
    """The arguments of the fit."""

    job: Job
    specs: Specs  # before fitting
    user_function: UserFunction | None = None
    reused_sha256: str | None = None
    grows: bool = False  # whether vocabularies with `capacity` take up new values

    @classmethod
    def of(cls, run: Run) -> "Fitting":
        grows = bool(run.after and run.reused_sha256) and any(s.capacity for s in run.specs)
        return cls(run.job, run.specs, run.user_function, run.reused_sha256, grows)

    @functools.cached_property
    def counted(self) -> dict[int, FeatureSpec]:
        """The features whose values are counted, by their numbers."""
        numbered = enumerate(self.specs)
        if self.reused_sha256:
            return {n: dataclasses.replace(s, top_k=None) for n, s in numbered if s.capacity}
        return {number: spec for number, spec in numbered if spec.learns_vocabulary}

    @property
    def measured(self) -> Specs:
        return [] if self.reused_sha256 else [spec for spec in self.specs if spec.needs_moments]


@dataclass(frozen=True)
class Fitted:
    archive: WorkFile  # of transform/, serving/ and statistics.json
    sha256: str  # empty if there were no rows to fit a transform on
    features: dict[str, Feature]
    warnings: tuple[str, ...] = ()
    grown_from: tuple[str, ...] = ()


def pack(work: WorkFolder, folder: str) -> WorkFile:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for info in storage.walk(folder):
            entry = zipfile.ZipInfo(info.path[len(folder) + 1 :])  # without the time of writing
            archive.writestr(entry, storage.read(info.path))
    content = buffer.getvalue()
    name = f"archives/{hashlib.sha256(content).hexdigest()}.zip"
    return work.write(name, lambda file: file.write(content))


def unpack(work: WorkFolder, packed: WorkFile, folder: str) -> list[str]:
    """Unpacks an archive into `folder`, and returns the names of its files."""
    with zipfile.ZipFile(io.BytesIO(storage.read(work.path_of(packed.name)))) as archive:
        names = sorted(archive.namelist())
        for name in names:
            storage.write(storage.join(folder, name), archive.read(name))
    return names


@contextlib.contextmanager
def unpacked(work: WorkFolder, packed: WorkFile) -> Iterator[str]:
    with work.local_folder() as folder:
        unpack(work, packed, folder)
        yield folder


def read_learned(folder: str, specs: Specs) -> Learned:
    """The fitted features, from a folder that is laid out as a run's is."""
    found = statistics.read_statistics(storage.join(folder, statistics.FILE_NAME))
    return statistics.restore(specs, found, storage.join(folder, TRANSFORM))


_lock = threading.Lock()
_latest: dict[WorkFile, Encoder] = {}


def open_encoder(work: WorkFolder, fitted: Fitted, specs: Specs) -> Encoder:
    """The encoder that writes records, by the saved graph alone. A process loads it once."""
    with _lock:
        if fitted.archive not in _latest:
            _latest.clear()
            with unpacked(work, fitted.archive) as folder:
                _latest[fitted.archive] = _load_encoder(folder, fitted, specs)
        return _latest[fitted.archive]


def _load_encoder(folder: str, fitted: Fitted, specs: Specs) -> Encoder:
    learned = read_learned(folder, specs)
    adds = any(feature.computed_from is not None for feature in fitted.features.values())
    graph: Any = None
    if adds or not all(s.is_copied or fitted.features[s.name].is_stored_as_pixels for s in specs):
        graph = encoder.load_graph(os.path.join(folder, TRANSFORM), learned.specs, adds)
    return Encoder(learned, fitted.features, lambda: graph, has_twin=False)
