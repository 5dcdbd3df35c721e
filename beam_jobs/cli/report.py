"""`beam-jobs report`."""

import argparse

from beam_jobs import storage
from beam_jobs.cli.text import print_lines
from beam_jobs.dataset.manifest import describe
from beam_jobs.dataset.read.collection import Datasets
from beam_jobs.errors import JobError
from beam_jobs.tools.report import render_report
from beam_jobs.tools.wording import byte_size


def execute(arguments: argparse.Namespace) -> None:
    folder, path = storage.absolute(arguments.output), storage.absolute(arguments.html)
    describe(folder)  # it must be one dataset, and no glob
    page = render_report(Datasets(folder)).encode()
    try:
        storage.write(path, page)
    except (IsADirectoryError, NotADirectoryError, FileExistsError, PermissionError) as error:
        raise JobError(f"--html: cannot write {path}: {error.strerror}.") from None
    print_lines([f"Wrote {path} ({byte_size(len(page))})"])
