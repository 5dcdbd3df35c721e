"""Runs each baseline beside the product. Markdown goes to stdout, progress to stderr."""

import argparse
import contextlib
import shlex
import sys
import time
from pathlib import Path

from benchmarks import machine, results, sizes
from benchmarks.bench import Bench
from benchmarks.groups import GROUPS
from benchmarks.process import ProcessError

_COMMAND = "python -m benchmarks"


def main() -> int:
    """1 if a measurement failed. A missed target is a result, not a failure."""
    options = _parse()
    start, has_failed = time.perf_counter(), False
    chosen = sizes.QUICK if options.quick else sizes.FULL
    print(f"- Command: `{_COMMAND} {shlex.join(sys.argv[1:])}".rstrip() + "`")
    print(machine.describe())
    print(
        "- Each job is a fresh process, with its input in the page cache. Marginal means extra "
        f"rows over extra wall time, against {chosen.small:,} rows."
    )
    if options.quick:
        print("- These sizes only try the harness: the targets are meant for the full ones.")
    print(f"\n{results.HEADER}", flush=True)
    with contextlib.closing(Bench(options.data.resolve(), chosen, options.repeat)) as bench:
        for name in dict.fromkeys(options.names or GROUPS):
            try:
                for result in GROUPS[name](bench):
                    print(result.markdown(), flush=True)
            except ProcessError as error:
                print(f"| `{name}` | | | | | **failed** |", flush=True)
                print(error, file=sys.stderr)
                has_failed = True
    print(f"\nThe run took {(time.perf_counter() - start) / 60:.1f} minutes.")
    return int(has_failed)


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog=_COMMAND, description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help=f"any of {', '.join(GROUPS)}; all by default"
    )
    parser.add_argument("--quick", action="store_true", help="small sizes, to try the harness")
    parser.add_argument(
        "--data",
        type=Path,
        default=Path(__file__).parent / "data",
        metavar="DIR",
        help="where inputs and job files are kept; a full run leaves 8 GB (default: %(default)s)",
    )
    parser.add_argument(
        "--repeat", type=int, default=1, metavar="N", help="report the median of N runs"
    )
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in GROUPS]:
        parser.error(f"there is no group {unknown[0]!r}; choose from {', '.join(GROUPS)}")
    if options.repeat < 1:
        parser.error("--repeat must be at least 1")
    return options


if __name__ == "__main__":
    sys.exit(main())
