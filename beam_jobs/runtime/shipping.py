"""Gets this package to workers that lack it, through the work folder, on any runner."""

import io
import pickle
import zipfile
from collections.abc import Callable
from typing import Any

import apache_beam as beam

from beam_jobs.job.run import Run
from beam_jobs.runtime import failures
from beam_jobs.runtime.folders import source_files

ARCHIVE = "code.zip"


def pack_code() -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in source_files():
            archive.writestr(name, content)
    return buffer.getvalue()


class Shipped(beam.DoFn):
    """A function whose unpickling first installs the package that defines it.

    That comes from `run.code`, or from `carried` for the step that puts it there.
    """

    def __init__(self, run: Run, function: Callable[..., Any], carried: bytes = b"") -> None:
        super().__init__()
        self._run, self._function, self._carried = run, function, carried

    def __call__(self, *arguments: Any) -> Any:
        return self._function(*arguments)

    def process(self, element, *sides):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN002, ANN201
        # Beam would turn annotations into type hints and coders.
        return self._function(element, *sides)

    def __reduce__(self) -> tuple:
        run = self._run
        if not run.code:
            return Shipped, (run, self._function)

        # Nested and self-contained, so that Beam pickles its code instead of its name.
        def restore(code: str | bytes, no_archive: str, no_module: str, payload: bytes) -> Any:
            import pickle
            import sys
            import tempfile

            import apache_beam
            from apache_beam.io.filesystems import FileSystems

            # If unpickling itself fails, Beam's Java side waits three minutes and loses the reason.
            def failing(complaint: str) -> Any:
                class Failing(apache_beam.DoFn):
                    def process(self, element, *sides):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN002, ANN202
                        raise RuntimeError(complaint)

                return Failing()

            if "beam_jobs" not in sys.modules:
                if isinstance(code, str):
                    try:
                        with FileSystems.open(code) as file:
                            code = bytes(file.read())
                    except Exception as error:  # each file system has its own
                        return failing(f"{error!r}\n{no_archive}")
                with tempfile.NamedTemporaryFile(suffix=".zip", delete=False) as copy:
                    copy.write(code)
                sys.path.insert(0, copy.name)
            try:
                from beam_jobs.runtime.shipping import Shipped

                return Shipped(*pickle.loads(payload))
            except ModuleNotFoundError as error:
                return failing(no_module.format(error.name))

        payload = pickle.dumps((run, self._function))
        no_archive = failures.UNREACHABLE.format(run.work)
        return restore, (self._carried or run.code, no_archive, failures.NO_MODULE, payload)
