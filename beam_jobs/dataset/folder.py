"""The output folder, which several runs may share: each writes its own subfolder, one commits.

Two flag files in a run's folder keep a clean-up from removing what is about to be committed:

- the run writes SEALED, and commits only if LIVE is still there afterwards;
- a clean-up removes LIVE, and goes on only if SEALED is not there afterwards.

Whichever order those happen in, at least one side sees the other's flag. A local folder is also
locked while a run works in it. That tells a dead run from a live one, but it never overrules a
seal, since not every network file system passes locks on to other hosts.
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

LIVE = ".live"  # holds the fingerprint of the work, by which a later run knows that it may go on
SEALED = ".sealed"  # lists the run's files: a clean-up removes those and no others
WORK = "work"
_ENDED = ".ended"  # the run has failed, and said so
_LOCK = ".lock"
_SCRATCH_NOTE = ".scratch"  # names a work folder outside the run's own
_RUN_NAME = re.compile(r"run-\d{8}T\d{6}-[0-9a-f]{8}")
_PARTIAL = r"\.[^/]+\.[0-9a-f]{32}\.partial"
_OWN_FILE = re.compile(
    rf"[^/]+-\d+-of-\d+\.tfrecord|(index|transform|serving)/.+|{_PARTIAL}"
    r"|rejected\.jsonl|(inputs|statistics|tokenizer)\.json|(series|last_rows)\.arrow|steps\.parquet"
)
_LONGEST_COMMIT_SECONDS = 3600


def new_run_name() -> str:
    return f"run-{time.strftime('%Y%m%dT%H%M%S', time.gmtime())}-{uuid.uuid4().hex[:8]}"


class OutputFolder:
    def __init__(self, path: str) -> None:
        self.path = path
        self._is_locked = False

    def current(self) -> Manifest | None:
        if storage.is_local(self.path) and storage.stat(self.path):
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
        descriptor = self._take_lock(wait)
        try:
            yield
        finally:
            self._is_locked = False
            storage.delete([self._in(_LOCK)])
            os.close(descriptor)

    def _take_lock(self, wait: bool) -> int:
        while True:
            try:
                os.makedirs(self.path, exist_ok=True)
                descriptor = os.open(self._in(_LOCK), os.O_RDWR | os.O_CREAT, 0o666)
            except (FileExistsError, NotADirectoryError, PermissionError) as error:
                raise JobError(f"Cannot make the output {self.path}: {error.strerror}.") from None
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            except BlockingIOError:
                os.close(descriptor)
                raise RunError(f"Another run is writing to {self.path}; try again later.") from None
            except OSError:  # a file system without locks; the flag files remain
                return descriptor
            with contextlib.suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(descriptor), os.stat(self._in(_LOCK))):
                    self._is_locked = True
                    return descriptor
            os.close(descriptor)  # its last holder has removed that file

    def begin(self, run: str, work: str, fingerprint: str = "") -> None:
        if not work.startswith(self._in(run)):
            storage.write(self._in(run, _SCRATCH_NOTE), work.encode())
        storage.write(self._in(run, LIVE), fingerprint.encode())

    def runs_of(self, fingerprint: str) -> list[str]:
        """The runs that began this work, and are neither committed nor cleared."""
        return [run for run in self._others() if self._read(run, LIVE) == fingerprint.encode()]

    def is_sealed(self, run: str) -> bool:
        return self._read(run, SEALED) is not None

    def claim_if_dead(self, run: str) -> bool:
        """True if the run is known to have ended. It can then no longer commit."""
        if not (self._is_locked or storage.stat(self._in(run, _ENDED))):
            return False
        return self._revoke(run)

    def commit(self, manifest: Manifest, may_replace: Callable[[Manifest], object]) -> Manifest:
        """Makes `manifest` the dataset. `may_replace` raises if the present one must stay."""
        run = manifest.run
        if (current := self.current()) and current.run == run:  # a second attempt at this commit
            return current
        names = self.files_of(run)
        storage.make_durable([self._in(run, name) for name in names])  # so that no task waits
        self._write_seal(run, time.time(), names)
        if not storage.stat(self._in(run, LIVE)):
            raise RunError(f"Another run into {self.path} finished first, and cleared this one.")
        replaced = self.current()
        if replaced and replaced.run == run:  # and one at the same time
            return replaced
        if replaced:
            may_replace(replaced)
            manifest = dataclasses.replace(manifest, previous_run=replaced.run)
        storage.write(self._in(manifests.FILE_NAME), manifest.to_json(), durable=True)
        # The dataset stands; whatever a failure here leaves, the next run clears.
        with contextlib.suppress(OSError, RunError, JobError):
            self._expire_seal(run)
            if replaced and replaced.previous_run:
                self._expire_seal(replaced.previous_run)
            self._sweep(self._revoke)
        return manifest

    def suspend(self, run: str) -> None:
        """Says that a run of our own has failed, and leaves its work for the next."""
        storage.write(self._in(run, _ENDED), b"")

    def abandon(self, run: str) -> None:
        """Removes a run of our own that has failed, unless it did commit."""
        if run in self._others():
            self._remove(run)

    def clear_dead_runs(self, but: str = "") -> None:
        self._sweep(lambda run: run != but and self.claim_if_dead(run))

    def files_of(self, run: str) -> list[str]:
        """What the run has written of its dataset."""
        folder = self._in(run)
        names = (info.path[len(folder) + 1 :] for info in storage.walk(folder))
        return sorted(filter(_OWN_FILE.fullmatch, names))

    def _others(self) -> list[str]:
        """All runs but the current one, and the one before, which a trainer may still read."""
        names = filter(_RUN_NAME.fullmatch, storage.list_names(self.path))
        current = self.current()
        kept = (current.run, current.previous_run) if current else ()
        return [name for name in names if name not in kept]

    def _sweep(self, may_go: Callable[[str], bool]) -> None:
        if current := self.current():
            self._remove_scratch(current.run)
        for run in self._others():
            if may_go(run) and run in self._others():  # it may have committed meanwhile
                self._remove(run)
        for name in storage.list_names(self.path) if self._is_locked else ():
            if re.fullmatch(_PARTIAL, name) and manifests.FILE_NAME in name:
                storage.delete([self._in(name)])

    def _revoke(self, run: str) -> bool:
        """Keeps a run from committing. False if it may be doing so already."""
        storage.delete([self._in(run, LIVE)])
        seal = self._seal(run)
        return not seal or time.time() - seal["at"] >= _LONGEST_COMMIT_SECONDS

    def _remove(self, run: str) -> None:
        self._remove_scratch(run)
        names = self.files_of(run)
        if seal := self._seal(run):
            listed = set(seal["files"])
            names = [n for n in names if n in listed or re.search(rf"{_PARTIAL}$", n)]
        storage.delete(self._in(run, name) for name in (LIVE, *names, SEALED, _ENDED))
        storage.delete_empty_folders(self._in(run))

    def _remove_scratch(self, run: str) -> None:
        if (work := (self._read(run, _SCRATCH_NOTE) or b"").decode()).endswith(f"/{run}.{WORK}"):
            storage.delete_folder(work)
        storage.delete_folder(self._in(run, WORK))
        storage.delete([self._in(run, _SCRATCH_NOTE)])

    def _write_seal(self, run: str, at: float, files: list[str]) -> None:
        content = json.dumps({"at": at, "files": files}).encode()
        storage.write(self._in(run, SEALED), content, durable=True)

    def _expire_seal(self, run: str) -> None:
        if seal := self._seal(run):
            self._write_seal(run, 0, seal["files"])

    def _seal(self, run: str) -> dict | None:
        return json.loads(self._read(run, SEALED) or "null")

    def _read(self, run: str, name: str) -> bytes | None:
        try:
            return storage.read(self._in(run, name))
        except (FileNotFoundError, NotADirectoryError):
            return None

    def _in(self, *names: str) -> str:
        return storage.join(self.path, *names)
