"""Gets this package to workers that lack it, through the work folder, on any runner."""

import io
import pickle
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import apache_beam as beam

import beam_jobs
import transforms
from beam_jobs import storage
from beam_jobs.errors import JobError
from beam_jobs.job.run import Run
from beam_jobs.runtime.failures import mark, unreachable

_ARCHIVE = "code.zip"


def upload_code(run: Run) -> None:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for package in (beam_jobs, transforms):
            root = Path(package.__path__[0])
            for path in sorted(root.rglob("*.py")):
                archive.write(path, path.relative_to(root.parent))
    storage.write(run.scratch(_ARCHIVE), buffer.getvalue())


class Shipped(beam.DoFn):
    """A function whose unpickling first installs the package that defines it."""

    def __init__(self, run: Run, function: Callable[..., Any]) -> None:
        super().__init__()
        self._run, self._function = run, function

    def __call__(self, *arguments: Any) -> Any:
        return self._function(*arguments)

    def process(self, element, *sides):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN002, ANN201
        # Beam would turn annotations into type hints and coders.
        return self._function(element, *sides)

    def __reduce__(self) -> tuple:
        run = self._run
        if not run.ships_code:
            return Shipped, (run, self._function)

        # Nested and self-contained, so that Beam pickles its code instead of its name.
        def restore(archive: str, no_archive: str, no_module: str, payload: bytes) -> Any:
            import pickle
            import sys
            import tempfile
            from urllib.parse import quote

            import apache_beam
            from apache_beam.io.filesystems import FileSystems

            # If unpickling itself fails, Beam's Java side waits three minutes and loses the reason.
            def failing(complaint: str) -> Any:
                class Failing(apache_beam.DoFn):
                    def process(self, element, *sides):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN002, ANN202
                        raise RuntimeError(complaint)

                return Failing()

            if "beam_jobs" not in sys.modules:
                try:
                    with FileSystems.open(archive) as file:
                        content = file.read()
                except Exception as error:  # each file system has its own
                    return failing(f"{error!r}\n{no_archive}")
                with tempfile.NamedTemporaryFile(suffix=".zip", delete=False) as copy:
                    copy.write(content)
                sys.path.insert(0, copy.name)
            try:
                from beam_jobs.runtime.shipping import Shipped

                return Shipped(*pickle.loads(payload))
            except ModuleNotFoundError as error:
                return failing(no_module.replace("MODULE", quote(str(error.name))))

        lacking = JobError("A worker has no module MODULE. Install beam-jobs' dependencies there.")
        payload = pickle.dumps((run, self._function))
        return restore, (run.scratch(_ARCHIVE), mark(unreachable(run.work)), mark(lacking), payload)
