"""One attempt at writing a dataset: what it takes over, and what it leaves if it fails."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from beam_jobs import storage
from beam_jobs.api import freshness
from beam_jobs.dataset import manifest as manifests
from beam_jobs.dataset.folder import OutputFolder, new_run_name
from beam_jobs.dataset.manifest import Manifest
from beam_jobs.errors import DataError, JobError, RunError
from beam_jobs.inputs import InputFile, memory
from beam_jobs.job import monitor, preparation, scratch, tokenizer_copy
from beam_jobs.job.run import Run
from beam_jobs.job.work import DRAFT, LostWorkError
from beam_jobs.runtime import resuming


class InputChangedError(RunError):
    """The input changed during the run, so what has been read of it is of no use."""


@dataclass(frozen=True)
class Attempt:
    output: OutputFolder
    files: Sequence[InputFile]  # none for data in memory
    overwrite: bool
    workers: int | None
    beam_args: Sequence[str]
    listener: monitor.Listener | None

    def write_files(self, run: Run) -> tuple[Manifest, bool]:
        """Writes the dataset. Gives its manifest, and whether it rests on an earlier attempt."""
        fingerprint = resuming.fingerprint(run, self.files)
        earlier = self.output.runs_of(fingerprint)
        for name in filter(self.output.is_sealed, earlier):  # it ended in its commit
            with contextlib.suppress(FileNotFoundError, DataError):
                draft = _draft_of(replace(run, name=name))
                freshness.check_intact(self.output.path, draft, thoroughly=True)
                return self._commit(run, draft), True
        if earlier:
            with contextlib.suppress(LostWorkError), self._cleaning_up(run, fingerprint):
                resuming.set_up(run, self.files, fingerprint)
                resumed = resuming.take_over(run, self.output, earlier)
                return self._write(run, self.files, resumed), resumed
            run = replace(run, name=new_run_name())
        with self._cleaning_up(run, fingerprint):
            resuming.set_up(run, self.files, fingerprint)
            return self._write(run, self.files), False

    def write_data(self, declared: Run, data: Any) -> Manifest:
        with self._cleaning_up(declared):
            resuming.set_up(declared, ())
            with memory.spilled(data, declared.work.path, declared.source_names) as copies:
                resuming.set_up(declared, copies)
                return self._write(preparation.open_input(declared, copies), copies)

    def _write(self, run: Run, files: Sequence[InputFile], resumed: bool = False) -> Manifest:
        self.output.clear_dead_runs(but=run.name)
        run = scratch.measure_input(tokenizer_copy.with_copy(run), files)
        if not resumed:
            scratch.check_input_fits(run)
        with run.work.waiting("import Beam"):
            from beam_jobs.api import launch
        try:
            launch.run_pipeline(run, self.beam_args, self.workers)
        except Exception:
            _check_unchanged(self.files)  # a file that was being written explains most errors
            raise
        _check_unchanged(self.files)
        return self._commit(run, _draft_of(run))

    def _commit(self, run: Run, draft: Manifest) -> Manifest:
        return self.output.commit(
            draft, lambda other: freshness.is_up_to_date(other, run, self.files, self.overwrite)
        )

    @contextlib.contextmanager
    def _cleaning_up(self, run: Run, fingerprint: str = "") -> Iterator[None]:
        watching = monitor.watch(run.name, self.listener)
        try:
            yield
        except BaseException as error:
            watching.cancel()
            is_futile = isinstance(error, JobError | DataError | LostWorkError | InputChangedError)
            with contextlib.suppress(Exception):  # what is left, the next run clears
                may_go_on = fingerprint and run.name in self.output.runs_of(fingerprint)
                if may_go_on and not is_futile and resuming.markers_of(run):
                    self.output.suspend(run.name)
                else:
                    self.output.abandon(run.name)
            raise


def _draft_of(run: Run) -> Manifest:
    path = run.work.path_of(DRAFT)
    return manifests.parse(storage.read(path), path)


def _check_unchanged(files: Sequence[InputFile]) -> None:
    for file in files:
        now = storage.stat(file.path)
        if now is None or (now.size, now.stamp) != (file.size, file.stamp):
            raise InputChangedError(
                f"The input {file.path} changed during the run, so nothing was written. "
                "Run the job again once the file is complete."
            ) from None
