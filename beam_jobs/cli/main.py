"""The `beam-jobs` command: its arguments, and what each kind of failure exits with."""

import argparse
import contextlib
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from typing import NoReturn

import beam_jobs
from beam_jobs.cli import process
from beam_jobs.errors import DataError, JobError, RunError, explain_absent, in_command
from beam_jobs.job import monitor

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_EXIT_CODES = """exit codes:
  0  done
  1  anything else: the only one worth a retry
  2  usage, job file, or output already there
  3  bad input data, or an output that fails verify"""


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="beam-jobs",
        description="Raw data to training-ready TFRecords: ids, one-hot strings, windows, samples.",
        epilog=_EXIT_CODES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"beam-jobs {beam_jobs.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, purpose: str, epilog: str | None = None) -> argparse.ArgumentParser:
        return commands.add_parser(
            name, help=purpose, description=purpose, epilog=epilog, allow_abbrev=False
        )

    init = command("init", "print a job file inferred from a data file, folder or glob")
    init.add_argument("data", metavar="DATA", nargs="+")

    _add_job_arguments(command("plan", "show shapes, windows and sizes; write nothing"))

    run = command(
        "run", "run a job", "Any other option goes to Beam, such as --runner=FlinkRunner."
    )
    _add_job_arguments(run)
    for flag, purpose in {
        "--overwrite": "replace a dataset of another job or input",
        "--allow-empty": "write an empty dataset if there are no rows",
        "--json": "print the summary as one JSON object",
        "--verbose": "show TensorFlow's and Beam's logs, and tracebacks",
    }.items():
        run.add_argument(flag, action="store_true", help=purpose)
    run.add_argument(
        "--workers", type=int, metavar="N", help="local threads (default: one per core)"
    )
    run.add_argument(
        "--after", metavar="PREV", help="reuse an earlier output's transform and continue its ids"
    )

    inspect = command("inspect", "show a dataset, or one example, window or sample")
    inspect.add_argument("output", metavar="OUT")
    views = inspect.add_mutually_exclusive_group()
    views.add_argument("--id", type=int, metavar="N", help="the example with this id")
    views.add_argument("--window", type=int, metavar="K", help="this window, from 0")
    views.add_argument("--sample", type=int, metavar="K", help="this sample, from 0")
    views.add_argument("--snippet", action="store_true", help="tf.data code that reads a split")
    inspect.add_argument(
        "--split", metavar="S", help="for --window, --sample and --snippet (default: train)"
    )
    inspect.add_argument("--json", action="store_true", help="print JSON")

    verify = command("verify", "read a dataset again and check all of it")
    verify.add_argument("output", metavar="OUT")

    report = command("report", "write a self-contained page about a dataset")
    report.add_argument("output", metavar="OUT")
    report.add_argument("--html", metavar="FILE", required=True)

    command("schema", "print the JSON Schema of the job file, for editors")
    return parser


def _add_job_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("job", metavar="JOB.yaml")
    parser.add_argument(
        "--input", action="append", metavar="PATH", help="in place of input.path; may be repeated"
    )
    parser.add_argument("--output", metavar="PATH", help="in place of output.path")
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="such as windows.batch_size=8",
    )


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    try:
        arguments, beam_args = parser.parse_known_args(argv)
        if beam_args and arguments.command != "run":
            parser.error(f"unrecognized arguments: {' '.join(beam_args)}")
    except SystemExit as stop:
        return int(stop.code or 0)
    arguments.beam_args = beam_args
    token = in_command.set(True)
    try:
        from beam_jobs.cli import commands

        getattr(commands, arguments.command)(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # whoever reads our output has seen enough
        return 1
    except (Exception, KeyboardInterrupt) as error:
        return _report(error, getattr(arguments, "verbose", False))
    finally:
        in_command.reset(token)
    return 0


def _report(error: BaseException, is_verbose: bool) -> int:
    from beam_jobs.tools.wording import printable  # which imports NumPy: see `process.tune`

    if isinstance(error, ModuleNotFoundError):
        error = JobError(explain_absent(error, "This command"))
    is_explained = isinstance(error, JobError | DataError | RunError | OSError | KeyboardInterrupt)
    if is_verbose or not is_explained:
        traceback.print_exception(error)
    message = (
        "stopped" if isinstance(error, KeyboardInterrupt) else str(error) or type(error).__name__
    )
    if not is_explained:
        message = message.strip().splitlines()[-1][:500]
    print("error:", "\n".join(map(printable, message.split("\n"))), file=sys.stderr)
    return 2 if isinstance(error, JobError) else 3 if isinstance(error, DataError) else 1


def main_and_exit() -> NoReturn:
    if sys.argv[1:2] == ["run"]:
        process.tune()
    for number in _STOP_SIGNALS:
        signal.signal(number, _interrupt)
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError):  # a pipe may claim to be seekable
            stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    code = main()
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError):
            stream.flush()
    # TensorFlow's teardown takes a second and can crash after a run that succeeded, and Beam's
    # threads can outlive one that failed. Either would make the exit code untrue.
    os._exit(code)


def _interrupt(_number: int, _frame: object) -> None:
    for number in _STOP_SIGNALS:  # a second signal must not cut the clean-up short
        signal.signal(number, signal.SIG_IGN)
    monitor.interrupt()  # in case a library that is being imported swallows the exception
    raise KeyboardInterrupt
