"""The output folder, which several runs may share: each writes its own subfolder, one commits.

A local folder is locked while a run works in it. Where there is no lock, as on an object store,
two flag files in a run's folder keep a clean-up from removing what is about to be committed:

- the run writes SEALED, and commits only if LIVE is still there afterwards;
- a clean-up removes LIVE, and goes on only if SEALED is not there afterwards.

Whichever order those happen in, at least one side sees the other's flag.
"""

import contextlib
import dataclasses
import fcntl
import json
import os
import re
import time
import uuid
from collections.abc import Callable, Iterator

from beam_jobs import storage
from beam_jobs.dataset import manifest as manifests
from beam_jobs.dataset.manifest import Manifest
from beam_jobs.errors import DataError, JobError, RunError

LIVE = ".live"
SEALED = ".sealed"  # lists the run's files: a clean-up removes those and no others
WORK = "work"
_SCRATCH_NOTE = ".scratch"  # names a work folder outside the run's own
_RUN_NAME = re.compile(r"run-\d{8}T\d{6}-[0-9a-f]{8}")
_PARTIAL = r"\.[^/]+\.[0-9a-f]{32}\.partial"
_OWN_FILE = re.compile(
    rf"[^/]+-\d+-of-\d+\.tfrecord|({WORK}|index|transform|serving)/.+|{_PARTIAL}"
    rf"|rejected\.jsonl|inputs\.json|statistics\.json|{re.escape(_SCRATCH_NOTE)}"
)
_LONGEST_COMMIT_SECONDS = 3600


def new_run_name() -> str:
    return f"run-{time.strftime('%Y%m%dT%H%M%S', time.gmtime())}-{uuid.uuid4().hex[:8]}"


class OutputFolder:
    def __init__(self, path: str) -> None:
        self.path = path
        self._is_locked = False

    def current(self) -> Manifest | None:
        if storage.stat(self.path):
            raise JobError(f"The output {self.path} is a file; it must be a folder.")
        try:
            return manifests.find(self.path)
        except DataError as error:
            raise JobError(f"{error} Move it away, or choose another output.") from None

    @contextlib.contextmanager
    def lock(self, wait: bool = False) -> Iterator[None]:
        """Keeps other runs out. The lock ends with the process, however it ends."""
        if not storage.is_local(self.path):
            yield
            return
        try:
            os.makedirs(self.path, exist_ok=True)
        except (FileExistsError, NotADirectoryError, PermissionError) as error:
            raise JobError(f"Cannot make the output {self.path}: {error.strerror}.") from None
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
                self._is_locked = True
            except BlockingIOError:
                raise RunError(f"Another run is writing to {self.path}; try again later.") from None
            except OSError:  # a file system without locks; the flag files remain
                pass
            yield
        finally:
            self._is_locked = False
            os.close(descriptor)

    def begin(self, run: str, work: str) -> None:
        if not work.startswith(self._in(run)):
            storage.write(self._in(run, _SCRATCH_NOTE), work.encode())
        storage.write(self._in(run, LIVE), b"")

    def commit(self, manifest: Manifest, may_replace: Callable[[Manifest], object]) -> Manifest:
        """Makes `manifest` the dataset. `may_replace` raises if the present one must stay."""
        run = manifest.run
        self._remove_scratch(run)
        files = [name for name in self._files_of(run) if _OWN_FILE.fullmatch(name)]
        storage.write(
            self._in(run, SEALED),
            json.dumps({"at": time.time(), "files": files}).encode(),
            durable=True,
        )
        if not storage.stat(self._in(run, LIVE)):
            raise RunError(f"Another run into {self.path} finished first, and cleared this one.")
        replaced = self.current()
        if replaced and replaced.run == run:  # a second attempt at the same commit
            return replaced
        if replaced:
            may_replace(replaced)
            manifest = dataclasses.replace(manifest, previous_run=replaced.run)
        storage.write(self._in(manifests.FILE_NAME), manifest.to_json(), durable=True)
        # The dataset stands; whatever a failure here leaves, the next run clears.
        with contextlib.suppress(OSError):
            self.sweep(retired=replaced.previous_run if replaced else None)
        return manifest

    def abandon(self, run: str) -> None:
        """Removes a run of our own that has failed, unless it did commit."""
        current = self.current()
        if current is None or run not in (current.run, current.previous_run):
            self._remove(run)

    def sweep_if_alone(self) -> None:
        """Frees the space of dead runs early, where the lock proves that they are dead."""
        if self._is_locked:
            self.sweep()

    def sweep(self, retired: str | None = None) -> None:
        """Removes all runs but the current one, the one before, and any that may be committing."""
        current = self.current()
        kept = (current.run, current.previous_run) if current else ()
        for name in storage.list_names(self.path):
            if self._is_locked and re.fullmatch(_PARTIAL, name) and manifests.FILE_NAME in name:
                storage.delete([self._in(name)])
            if not _RUN_NAME.fullmatch(name) or name in kept:
                continue
            storage.delete([self._in(name, LIVE)])
            seal = self._seal(name)
            is_recent = seal and time.time() - seal["at"] < _LONGEST_COMMIT_SECONDS
            if self._is_locked or name == retired or not is_recent:
                self._remove(name)

    def _remove(self, run: str) -> None:
        self._remove_scratch(run)
        seal = self._seal(run)
        names = [name for name in self._files_of(run) if _OWN_FILE.fullmatch(name)]
        if seal:
            listed = set(seal["files"])
            names = [n for n in names if n in listed or re.search(rf"{_PARTIAL}$", n)]
        storage.delete(self._in(run, name) for name in (LIVE, *names, SEALED))
        storage.delete_empty_folders(self._in(run))

    def _remove_scratch(self, run: str) -> None:
        note = self._in(run, _SCRATCH_NOTE)
        if storage.stat(note) and (work := storage.read(note).decode()).endswith(f"/{run}.{WORK}"):
            storage.delete_folder(work)
        storage.delete_folder(self._in(run, WORK))
        storage.delete([note])

    def _seal(self, run: str) -> dict | None:
        try:
            return json.loads(storage.read(self._in(run, SEALED)))
        except (FileNotFoundError, NotADirectoryError):
            return None

    def _files_of(self, run: str) -> list[str]:
        folder = self._in(run)
        return sorted(info.path[len(folder) + 1 :] for info in storage.walk(folder))

    def _in(self, *names: str) -> str:
        return storage.join(self.path, *names)
