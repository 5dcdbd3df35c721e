"""`table` by a hand-tuned script: Arrow and NumPy, all in memory, on all cores, with no checks.

python -m benchmarks.baselines.script INPUT.csv OUTPUT_FOLDER
"""

import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from benchmarks import tfrecords
from benchmarks.baselines import wire
from benchmarks.workloads.layouts import BOARD, TABLE_DEPTH, TABLE_LANES, TABLE_NUMBERS

Stream = dict[str, np.ndarray]

_WINDOWS_AT_ONCE = 8


def run(source: str, output: Path) -> None:
    types = dict.fromkeys(TABLE_NUMBERS, pa.float32())
    types |= {"category": pa.dictionary(pa.int32(), pa.binary()), "board": pa.binary()}
    options = pyarrow.csv.ConvertOptions(
        column_types=types, include_columns=list(types), null_values=[]
    )
    batches = pyarrow.csv.read_csv(source, convert_options=options).to_batches()
    output.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        slots = _vocabulary(batches)
        stream, padding = _encode(batches, slots, pool), wire.padding(len(slots))
        lanes = {n: v.reshape(TABLE_LANES, -1, *v.shape[1:]) for n, v in stream.items()}
        windows = -(-lanes["valid"].shape[1] // TABLE_DEPTH)
        shares = np.array_split(np.arange(windows), min(windows, pa.cpu_count()))
        paths = [output / f"train-{n:05}.tfrecord" for n in range(len(shares))]
        list(pool.map(lambda path, share: _write(path, lanes, padding, share), paths, shares))


def _encode(
    batches: list[pa.RecordBatch], slots: dict[bytes, int], pool: ThreadPoolExecutor
) -> Stream:
    """Every feature of every row, padded to fill the lanes."""
    *starts, rows = np.cumsum([0, *map(len, batches)]).tolist()
    spacing = -(-rows // TABLE_LANES)
    stream = {}
    for name, nothing in wire.padding(len(slots)).items():
        shape = (BOARD.positions,) if name == "board" else ()
        stream[name] = np.empty((spacing * TABLE_LANES, *shape), nothing.dtype)
        stream[name][rows:] = nothing

    def scale(name: str) -> None:
        values = stream[name][:rows]
        np.concatenate([_view(batch[name], np.float32) for batch in batches], out=values)
        values -= values.mean()
        values /= np.sqrt(np.square(values).mean())

    def encode_batch(batch: pa.RecordBatch, start: int) -> None:
        part = slice(start, start + len(batch))
        ids, category = np.arange(part.start, part.stop), batch["category"]
        known = np.array([slots[word] for word in category.dictionary.to_pylist()], np.uint8)
        stream["category"][part] = known.take(_view(category.indices, np.int32))
        stream["board"][part] = wire.boards(batch["board"])
        stream["example_id"][part] = ids
        stream["reset"][part] = ids % spacing == 0
        stream["valid"][part] = True

    list(pool.map(scale, TABLE_NUMBERS))
    list(pool.map(encode_batch, batches, starts))
    return stream


def _vocabulary(batches: list[pa.RecordBatch]) -> dict[bytes, int]:
    counts: Counter[bytes] = Counter()
    for batch in batches:
        column = batch["category"]
        found = np.bincount(_view(column.indices, np.int32)).tolist()
        counts.update(dict(zip(column.dictionary.to_pylist(), found, strict=True)))
    ranked = sorted(counts, key=lambda word: (counts[word], word), reverse=True)
    return {word: slot for slot, word in enumerate(ranked)}


def _view(column: pa.Array, dtype: type) -> np.ndarray:
    """`to_numpy` would import pandas, which takes longer than a small job does."""
    return np.frombuffer(column.buffers()[1], dtype, len(column))


def _write(path: Path, lanes: Stream, padding: dict[str, np.generic], windows: np.ndarray) -> None:
    with path.open("wb") as file:
        for start in range(0, len(windows), _WINDOWS_AT_ONCE):
            group = windows[start : start + _WINDOWS_AT_ONCE]
            cells = {name: _gather(lanes[name], group, padding[name]) for name in lanes}
            # Floats and small integers are their own wire format; only these two need a coder.
            # Protobuf merges concatenated messages.
            heads = tfrecords.examples({"example_id": cells.pop("example_id"), "window": group})
            prefixes = {name: wire.prefix(name, values[0]) for name, values in cells.items()}
            for n, head in enumerate(heads):
                parts = [part for name in cells for part in (prefixes[name], cells[name][n].data)]
                file.writelines(tfrecords.frame(b"".join([head, *parts])))


def _gather(lanes: np.ndarray, windows: np.ndarray, nothing: np.generic) -> np.ndarray:
    """`[lanes, steps, ...]` to `[windows, cells]`."""
    steps = lanes[:, windows[0] * TABLE_DEPTH : (windows[-1] + 1) * TABLE_DEPTH].swapaxes(0, 1)
    cells = np.empty((len(windows) * TABLE_DEPTH, *steps.shape[1:]), lanes.dtype)
    cells[: len(steps)], cells[len(steps) :] = steps, nothing
    return cells.reshape(len(windows), -1)


if __name__ == "__main__":
    run(sys.argv[1], Path(sys.argv[2]))
