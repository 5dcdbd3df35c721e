"""Takes measurements, each once however many groups ask for it."""

import json
import os
import shutil
import statistics
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import astuple
from pathlib import Path
from typing import Any

from benchmarks import peers
from benchmarks.process import Usage, run_python
from benchmarks.sizes import Sizes
from benchmarks.workloads.workload import Workload

_LEAST_SCRIPT_RUNS = 3  # it is so short that one run is mostly noise


class Bench:
    def __init__(self, data: Path, sizes: Sizes, repeat: int) -> None:
        self.data = data
        self.sizes = sizes
        self._repeat = repeat
        self._usages: dict[str, list[Usage]] = {}
        self._turn: int | None = None
        self._kept: set[Path] = set()

    def take_turns(self, *jobs: Callable[[], object]) -> None:
        """Repeats jobs alternately, so that a slow spell of the machine hits all alike."""
        try:
            for turn in range(1, self._repeat + 1):
                self._turn = turn
                for job in jobs:
                    job()
        finally:
            self._turn = None

    def product(self, workload: Workload) -> Usage:
        output = workload.output(self.data)
        usage = self._run_product(workload)
        if output not in self._kept:
            _delete(output)
        return usage

    def dataset(self, workload: Workload) -> str:
        """The product's output, which stays until `close`."""
        output = workload.output(self.data)
        if output not in self._kept:
            self._usages.pop(output.name, None)
            self._kept.add(output)
            self._run_product(workload)
        return str(output)

    @contextmanager
    def large_dataset(self, workload: Workload) -> Iterator[str]:
        """The product's output, deleted straight after use."""
        try:
            yield self.dataset(workload)
        finally:
            self._kept.discard(workload.output(self.data))
            _delete(workload.output(self.data))

    def row_wise(self, workload: Workload) -> Usage:
        return self._baseline("row_wise", workload, self._repeat, workload.rows)

    def script(self, workload: Workload) -> Usage:
        return self._baseline("script", workload, max(self._repeat, _LEAST_SCRIPT_RUNS))

    def peer(self, name: str, workload: Workload, environment: str = "peers") -> Usage:
        """A baseline that needs the environment of the other tools."""
        python = peers.python(self.data, environment)
        return self._baseline(name, workload, self._repeat, workload.rows, python=python)

    def probe(self, name: str, **arguments: Any) -> Any:
        """What `benchmarks.probes.<name>.measure` returns; each number is a median."""
        os.sync()
        command = ("-m", "benchmarks.probes", name, json.dumps(arguments))
        return _median([json.loads(run_python(*command)[1]) for _ in range(self._repeat)])

    def peer_probe(self, name: str, **arguments: Any) -> Any:
        """`probe`, in the environment that has the other tools."""
        os.sync()
        command = ("-m", "benchmarks.probes", name, json.dumps(arguments))
        runs = (run_python(*command, python=peers.python(self.data)) for _ in range(self._repeat))
        return _median([json.loads(printed) for _, printed in runs])

    def close(self) -> None:
        for output in self._kept:
            _delete(output)

    def _run_product(self, workload: Workload) -> Usage:
        command = ("-m", "beam_jobs", "run", workload.job_file(self.data))
        return self._time(command, workload, workload.output(self.data), self._repeat)

    def _baseline(
        self, name: str, workload: Workload, runs: int, *more: object, python: str = sys.executable
    ) -> Usage:
        source = workload.input_file(self.data)
        output = workload.output(self.data).with_name(f"{workload.name}-by-{name}")
        command = ("-m", f"benchmarks.baselines.{name}", source, output, *more)
        try:
            return self._time(command, workload, output, runs, python)
        finally:
            _delete(output)

    def _time(
        self,
        command: tuple[object, ...],
        workload: Workload,
        output: Path,
        runs: int,
        python: str = sys.executable,
    ) -> Usage:
        if not self._usages:
            # Otherwise the first job alone would fetch the libraries from disk.
            run_python("-c", "import tensorflow_transform.beam, beam_jobs.pipeline.wiring")
        usages = self._usages.setdefault(output.name, [])
        while len(usages) < (self._turn or runs):
            _delete(output)
            _cache(workload.input_file(self.data))
            os.sync()  # so that no job pays for the writes of an earlier one
            usage, _ = run_python(*command, python=python)
            usages.append(usage)
            print(
                f"  {output.name}: {usage.seconds:.2f} s, {usage.cpu_seconds:.2f} s of CPU, "
                f"{usage.peak_bytes / 1e9:.2f} GB",
                file=sys.stderr,
            )
        return Usage(*_median([astuple(usage) for usage in usages]))


def _median(results: list[Any]) -> Any:
    if isinstance(results[0], dict):
        return {key: _median([result[key] for result in results]) for key in results[0]}
    if isinstance(results[0], list | tuple):
        return [_median(list(column)) for column in zip(*results, strict=True)]
    return statistics.median(results)


def _cache(path: Path) -> None:
    with path.open("rb", buffering=0) as file:
        while file.read(1 << 20):
            pass


def _delete(output: Path) -> None:
    shutil.rmtree(output, ignore_errors=True)
