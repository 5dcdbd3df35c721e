"""Measures the planning of a job far too large to run here, by giving it descriptors and no data.

    python cluster/plan_at_scale.py 1e9 1e10

Each step that one process must do alone is the real function. What the workers would report is
made up: unsorted rows of 120 bytes, in 1 GiB files, with a thousand series and two splits.
"""

import argparse
import functools
import gc
import json
import pickle
import resource
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

import beam_jobs
from beam_jobs import formats, preparation, storage
from beam_jobs.config import read_job
from beam_jobs.dataset import shards
from beam_jobs.dataset.manifest import Manifest, Shard
from beam_jobs.formats.files import TASK_BYTES, InputFile
from beam_jobs.stages import divide, finish, number, order, write
from beam_jobs.work import archives, features, inputs
from beam_jobs.work.blocks import Block, Streams
from beam_jobs.work.keys import SequenceOrder
from beam_jobs.work.run import Run
from beam_jobs.work.tallies import FileRows, Fitted, Portion, WrittenShard
from transforms.cursors import ceil_div
from transforms.series import Ends

ROW_BYTES = 120
FILE_BYTES = 1 << 30
SERIES = 1000
JOB = {
    "features": {"values": {"from": ["value"] * 28}},  # 120 bytes, with the id
    "sequence": {"series_by": ["place"], "order_by": ["step"]},
    "split": {"by": "time", "fractions": {"train": 0.8, "eval": 0.2}},
    "windows": {"batch_size": 64, "time_depth": 32},
}


class Meter:
    def __init__(self) -> None:
        self.figures: dict[str, float] = defaultdict(int)

    def step(self, name: str, call: Callable[[], Iterable[Any]]) -> list[Any]:
        # A full collection would charge one step for scanning all the made-up input of the others.
        gc.disable()
        try:
            started = time.process_time()
            results = list(call())
            self.figures[f"{name}, CPU s"] += time.process_time() - started
        finally:
            gc.enable()
        return results


def megabytes(values: Iterable[Any]) -> float:
    """Pickled one by one, as Beam would move them."""
    return sum(len(pickle.dumps(value)) for value in values) / 1e6


def make_run(folder: Path) -> Run:
    (folder / "in.csv").write_text("place,step,value\n1,1,0.5\n")
    places = {"input": str(folder / "in.csv"), "output": str(folder / "out")}
    request = preparation.make_request(read_job(JOB | places))
    source = formats.open_source(request.job, preparation.find_input(request.job))
    return preparation.make_run(request, source.columns, source)


def shares(total: int, parts: int) -> list[int]:
    return [(n + 1) * total // parts - n * total // parts for n in range(parts)]


def make_block(stage: str, split: int, place: tuple[int, ...], rows: int) -> Block:
    name = f"{stage}/{split}-{'-'.join(map(str, place))}.arrow"
    return Block(name, split, place, rows, rows * ROW_BYTES)


def read(run: Run, rows: int) -> list[Portion]:
    files, portions = [], []
    for file, count in enumerate(shares(rows, ceil_div(rows * ROW_BYTES, FILE_BYTES))):
        files.append(InputFile(file, "train", f"/data/part-{file}.csv", count * ROW_BYTES, "0"))
        for part, own in enumerate(shares(count, ceil_div(count * ROW_BYTES, TASK_BYTES))):
            pieces = enumerate(shares(own, ceil_div(own * ROW_BYTES, run.tuning.block_bytes)))
            made = tuple(make_block("read", 0, (file, part, n), size) for n, size in pieces)
            tally = (FileRows(file, own),)
            portions.append(Portion((file, part), tally, made, -1, (), (True,), {}, (), True))
    inputs.save_files(run, files)
    return portions


def sort(run: Run, streams: Streams, meter: Meter) -> list[Block]:
    """Follows one group through each round, since the groups of a round are alike and apart."""
    random = np.random.default_rng(0)
    rows = sum(block.rows for block in streams.blocks)

    def survey(block: Block) -> order.Survey:
        count = 2 + ceil_div(order._SAMPLES_PER_RANGE * block.size, run.tuning.block_bytes)
        place, step, ids = (random.integers(high, size=count) for high in (SERIES, rows, rows))
        keys = [place * 1.0, place * 0.0, step * 1.0, step * 0.0, ids]
        return order.Survey(block, False, pa.table(keys, names=list("01234")))

    surveys = list(map(survey, streams.blocks))
    meter.figures["sort samples, MB"] = megabytes(surveys)
    tasks = meter.step("plan_sort", lambda: order.plan_sort(run, surveys, SequenceOrder()))
    ranges, groups = tasks[0].group[2], 1
    for turn in range(order.ROUNDS):
        _, first, stop = tasks[0].group
        if stop - first <= 1:
            break
        rounds = min(order._rounds(stop - first, run.tuning.fan_out), order.ROUNDS - turn)
        bounds = order.subgroups(first, stop, rounds).tolist()
        width = len(bounds) - 1
        sizes = [sum(part.stop - part.start for part in task.slices) for task in tasks]
        parts = [make_block("sort-parts", 0, (first, stop, n), s) for n, s in enumerate(sizes)]
        slices = [order.Slice(block, 0, block.rows // width) for block in parts]
        meter.figures["sort rounds"] += 1
        meter.figures["sort slices, all rounds"] += groups * width * len(slices)
        meter.figures["sort slices, all rounds, MB"] += groups * width * megabytes(slices)
        grouped = ((0, bounds[0], bounds[1]), slices)
        tasks = meter.step("next_tasks", functools.partial(order.next_tasks, run, grouped))
        groups *= width
    return [make_block("sort", 0, (n,), count) for n, count in enumerate(shares(rows, ranges))]


def split(run: Run, ordered: Sequence[Block], meter: Meter) -> Streams:
    keys = [(n * SERIES // len(ordered),) for n in range(len(ordered))]
    surveys = [
        divide.Survey(block, Ends(key, key, block.rows, block.rows, True), 0, None)
        for block, key in zip(ordered, keys, strict=True)
    ]
    meter.step("link_blocks", lambda: divide.link_blocks(run, surveys))
    return Streams.of(
        make_block("divide", int(n % 5 == 4), block.place, block.rows)
        for n, block in enumerate(ordered)
    )


def pretend_to_write(run: Run, tasks: Sequence[write.Task]) -> Iterable[WrittenShard]:
    """Makes each shard as a few bytes, so that `load` has as many files to check."""
    for task in tasks:
        name = shards.shard_name(run.job.split_names[task.split], task.number, task.count)
        path, index = f"{run.name}/{name}.tfrecord", f"{run.name}/index/{name}.index"
        tail, digest = bytes(shards.TAIL_BYTES), "0" * 64
        storage.write(storage.join(run.job.output.path, path), tail)
        records, length = task.stop - task.first, task.layout.length
        shard = Shard(path, records, len(tail), digest, tail.hex(), index, digest, 0, length)
        rows = (task.number + 1) * length // task.count - task.number * length // task.count
        yield WrittenShard(task.split, task.number, shard, rows, {}, {})


def plan(rows: int, folder: Path) -> tuple[dict[str, float], Manifest]:
    run, meter = make_run(folder), Meter()
    portions = read(run, rows)
    (census,) = meter.step("take_census", lambda: number.take_census(run, portions))
    meter.figures["read tasks"] = len(portions)
    meter.figures["blocks read"] = len(census.streams.blocks)
    meter.figures["census, MB"] = megabytes([census])
    streams = split(run, sort(run, census.streams, meter), meter)
    meter.figures["blocks sorted"] = len(streams.blocks)
    meter.figures["list of blocks, MB"] = megabytes([streams])

    with run.local_folder() as models:
        described = features.describe_features(run.job, run.specs)
        fitted = Fitted(archives.pack(run, models), "", described)
    tasks = meter.step("plan_shards", lambda: write.plan_shards(run, streams, fitted, census))
    written = list(pretend_to_write(run, tasks))
    sides = ([census], [streams], [streams], [fitted], written)
    (draft,) = meter.step("finish", lambda: finish.finish(run, *sides))
    (content,) = meter.step("finish", lambda: [draft.to_json()])
    storage.write(storage.join(run.job.output.path, "manifest.json"), content)
    meter.figures["shards"] = len(tasks)
    meter.figures["manifest, MB"] = len(content) / 1e6

    load = beam_jobs.load  # imports TensorFlow, which is no part of the step
    meter.step("load", lambda: [load(run.job.output.path)])
    return dict(meter.figures), draft


def peak_megabytes() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="+", type=float)
    parser.add_argument("--json", action="store_true", help="one size, in this process")
    arguments = parser.parse_args()
    if arguments.json:
        assert callable(beam_jobs.load)  # so that the imports count as the baseline
        before = peak_megabytes()
        with tempfile.TemporaryDirectory() as folder:
            figures, _ = plan(int(arguments.rows[0]), Path(folder))
        print(json.dumps(figures | {"peak memory beyond imports, MB": peak_megabytes() - before}))
        return
    # A process for each size, since peak memory cannot be reset.
    commands = ([sys.executable, __file__, "--json", str(rows)] for rows in arguments.rows)
    columns = [json.loads(subprocess.check_output(command)) for command in commands]
    print(f"{'rows':<32}", *(f"{rows:>14,.0f}" for rows in arguments.rows))
    for name in columns[-1]:
        values = (column.get(name, 0) for column in columns)
        print(f"{name:<32}", *(f"{v:>14,.{2 if isinstance(v, float) else 0}f}" for v in values))


if __name__ == "__main__":
    main()
