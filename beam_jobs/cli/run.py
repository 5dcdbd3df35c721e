"""`beam-jobs run`: runs a job, and prints its summary."""

import argparse
import contextlib
import difflib
import json
import logging
from collections.abc import Iterator, Sequence
from typing import Any, TextIO

from beam_jobs.api import driver, progress
from beam_jobs.cli.process import hushed
from beam_jobs.cli.terminal import print_lines, print_warnings
from beam_jobs.errors import JobError
from beam_jobs.tools.wording import byte_size, counted, id_range, row_sums

_FEATURES_SHOWN = 8


def execute(arguments: argparse.Namespace, overrides: Sequence[tuple[str, Any]]) -> None:
    _refuse_near_misses(arguments)
    with (
        hushed(arguments.verbose) as terminal,
        contextlib.nullcontext() if arguments.verbose else _own_log_on(terminal),
        progress.on_stream(terminal) as listener,
    ):
        summary = driver.drive(
            arguments.job,
            overrides=overrides,
            data=None,
            allow_empty=arguments.allow_empty,
            overwrite=arguments.overwrite,
            after=arguments.after,
            workers=arguments.workers,
            beam_args=arguments.beam_args,
            listener=listener,
        )
    print_warnings(summary["warnings"])
    print_lines([json.dumps(summary)] if arguments.json else _lines(summary))


@contextlib.contextmanager
def _own_log_on(terminal: TextIO) -> Iterator[None]:
    log, handler = logging.getLogger("beam_jobs"), logging.StreamHandler(terminal)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)


def _refuse_near_misses(arguments: argparse.Namespace) -> None:
    """Refuses a stray argument or a misspelled flag of ours without the slow import of Beam."""
    beam_args = arguments.beam_args
    own = vars(arguments).keys() - {"command", "job", "beam_args"}
    own_flags = [f"--{name.replace('_', '-')}" for name in own]
    if beam_args and not beam_args[0].startswith("-"):
        raise JobError(f"Unexpected argument {beam_args[0]!r}. Quote a glob, or repeat --input.")
    for flag in (argument.partition("=")[0] for argument in beam_args if argument.startswith("-")):
        for nearest in difflib.get_close_matches(flag, own_flags, n=1, cutoff=0.85):
            raise JobError(f"Unknown option {flag}. Did you mean {nearest}?")


def _lines(summary: dict[str, Any]) -> Iterator[str]:
    output, rows = summary["output"], summary["rows"]
    if summary["status"] == "written":
        resumed = ", going on from an earlier attempt" if summary["resumed"] else ""
        yield f"Wrote {output} in {summary['seconds']:.1f} s{resumed}"
    else:
        yield f"{output} is up to date"
    if detected := summary["detected"]:
        yield "  input  " + ", ".join(f"{key} {value!r}" for key, value in detected.items())
    yield f"  rows   {row_sums(rows)}"
    if rows.get("empty"):
        yield f"         {counted(rows['empty'], 'source row')} without steps"
    if rows["rejected"]:
        yield f"         the rejected ones are in {output}/{summary['run']}/rejected.jsonl"
    yield f"  ids    {id_range(**summary['ids'])}"
    for name, split in summary["splits"].items():
        units = ("row", "sample" if "samples" in split else "record", "shard")
        sizes = (counted(split[unit + "s"], unit) for unit in units)
        yield f"  {name:<6} {', '.join(sizes)}, {byte_size(split['bytes'])}"
        for key, label in (("missing", "missing"), ("out_of_vocabulary", "out of vocabulary")):
            found = [
                f"{n} {v['rows']:,} ({v['rate']:.1%})" for n, v in split[key].items() if v["rows"]
            ]
            if found:
                more = ", ..." if len(found) > _FEATURES_SHOWN else ""
                yield f"         {label}: {', '.join(found[:_FEATURES_SHOWN])}{more}"
    first = next(iter(summary["splits"]))
    yield f"Open it: beam_jobs.open({output!r}{'' if first == 'train' else f', {first!r}'})"
