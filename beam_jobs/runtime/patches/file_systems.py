"""Making a pipeline sets the options of Beam's file systems for the whole process."""

import contextlib
from collections.abc import Iterator

from apache_beam.io.filesystems import FileSystems


@contextlib.contextmanager
def options_kept() -> Iterator[None]:
    """For a pipeline inside a worker, whose other steps need the options that they had."""
    before = FileSystems._pipeline_options
    try:
        yield
    finally:
        FileSystems.set_options(before)
