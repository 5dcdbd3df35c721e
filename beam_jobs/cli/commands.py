"""A function for each command. Each imports what it needs, so that it waits for no other's."""

import argparse
import json
from typing import Any

from beam_jobs import storage
from beam_jobs.config.reading import parse_setting
from beam_jobs.errors import JobError
from beam_jobs.tools.wording import byte_size, counted, printable


def init(arguments: argparse.Namespace) -> None:
    from beam_jobs.tools.init import infer_job

    print(infer_job(arguments.data), end="")


def plan(arguments: argparse.Namespace) -> None:
    from beam_jobs.cli.plan import execute

    execute(arguments.job, _overrides(arguments))


def run(arguments: argparse.Namespace) -> None:
    from beam_jobs.cli.run import execute

    execute(arguments, _overrides(arguments))


def inspect(arguments: argparse.Namespace) -> None:
    from beam_jobs.cli.inspect import execute

    execute(arguments)


def verify(arguments: argparse.Namespace) -> None:
    from beam_jobs.dataset.read import verification

    folder = storage.absolute(arguments.output)
    manifest = verification.verify(folder)
    splits = manifest.splits.values()
    rows = counted(manifest.rows.written, "row")
    records = counted(sum(split.records for split in splits), "record")
    shards = counted(sum(len(split.shards) for split in splits), "shard")
    print(f"{printable(folder)} is ok: {rows} in {records} and {shards}.")


def report(arguments: argparse.Namespace) -> None:
    from beam_jobs.tools.report import render_report

    path = storage.absolute(arguments.html)
    page = render_report(storage.absolute(arguments.output)).encode()
    try:
        storage.write(path, page)
    except (IsADirectoryError, NotADirectoryError, FileExistsError, PermissionError) as error:
        raise JobError(f"--html: cannot write {path}: {error.strerror}.") from None
    print(f"Wrote {printable(path)} ({byte_size(len(page))})")


def schema(arguments: argparse.Namespace) -> None:
    from beam_jobs.config.schema import job_schema

    print(json.dumps(job_schema(), indent=2))


def _overrides(arguments: argparse.Namespace) -> list[tuple[str, Any]]:
    """The keys of the job that `--input`, `--output` and `--set` replace."""
    paths = {"input.path": arguments.input, "output.path": arguments.output}
    given = ((key, path) for key, path in paths.items() if path is not None)
    return [*given, *map(parse_setting, arguments.set)]
