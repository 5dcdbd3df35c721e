"""`table` the usual way: TFXIO, tf.Transform to dicts, GroupByKey per window, WriteToTFRecord.

    python -m benchmarks.baselines.row_wise INPUT.csv OUTPUT_FOLDER ROWS

It is spared what it can be: it is told the row count, takes `step` for the id and the position,
scales all numbers with one analyzer, and uses the vectorised board encoder. It has one worker,
because its per-row Python holds the GIL and Beam's worker processes listen on open sockets.
"""

import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import apache_beam as beam
import numpy as np
import tensorflow as tf
import tensorflow_transform as tft
import tensorflow_transform.beam as tft_beam
from apache_beam.options.pipeline_options import PipelineOptions
from tfx_bsl.public import tfxio

from beam_jobs.transforms.encodings import positional_graph
from benchmarks import tfrecords
from benchmarks.workloads import layouts
from benchmarks.workloads.layouts import BOARD, TABLE_DEPTH, TABLE_LANES, TABLE_NUMBERS

Cell = tuple[int, bytes, int, bytes]  # step, numbers, category, board

_NO_CATEGORY = layouts.TABLE_CATEGORIES + 1
_BATCH_ROWS = 8192


def run(source: str, output: Path, rows: int) -> None:
    spacing = -(-rows // TABLE_LANES)
    kinds = {"step": tf.int64, "category": tf.string, "board": tf.string}
    spec = {
        name: tf.io.FixedLenFeature([], kinds.get(name, tf.float32))
        for name in layouts.TABLE_COLUMNS
    }
    reader = tfxio.CsvTFXIO(
        source,
        column_names=list(spec),
        schema=tft.DatasetMetadata.from_feature_spec(spec).schema,
        skip_header_lines=1,
    )
    with (
        tempfile.TemporaryDirectory() as scratch,
        beam.Pipeline("FnApiRunner", PipelineOptions([])) as pipeline,
        tft_beam.Context(scratch),
    ):
        raw = (pipeline | reader.BeamSource(_BATCH_ROWS), reader.TensorAdapterConfig())
        (encoded, _), _ = raw | tft_beam.AnalyzeAndTransformDataset(_preprocess)
        (
            encoded
            | beam.Map(_key_by_window, spacing)
            | beam.GroupByKey()
            | beam.Map(_serialize_window, spacing)
            | beam.io.WriteToTFRecord(str(output / "train"), file_name_suffix=".tfrecord")
        )


def _preprocess(raw: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    numbers = tf.stack([raw[name] for name in TABLE_NUMBERS], axis=1)
    return {
        "step": raw["step"],
        "numbers": tft.scale_to_z_score(numbers, elementwise=True),
        "category": tft.compute_and_apply_vocabulary(raw["category"], num_oov_buckets=1),
        "board": tf.cast(positional_graph.encode(raw["board"], BOARD), tf.int64),
    }


def _key_by_window(row: Any, spacing: int) -> tuple[int, Cell]:
    """Plain integers and bytes have fast coders; NumPy values would be pickled one by one."""
    step = int(row["step"])
    cell = (step, row["numbers"].tobytes(), int(row["category"]), row["board"].tobytes())
    return step % spacing // TABLE_DEPTH, cell


def _serialize_window(group: tuple[int, Iterable[Cell]], spacing: int) -> bytes:
    window, cells = group
    steps, numbers, categories, boards = zip(*cells, strict=True)
    lanes, times = np.divmod(steps, spacing)

    def spread(values: np.ndarray, padding: int) -> np.ndarray:
        grid = np.full((1, TABLE_DEPTH, TABLE_LANES, *values.shape[1:]), padding, values.dtype)
        grid[0, times % TABLE_DEPTH, lanes] = values
        return grid

    scaled = spread(np.frombuffer(b"".join(numbers), np.float32).reshape(len(steps), -1), 0)
    squares = np.frombuffer(b"".join(boards), np.int64).reshape(len(steps), -1)
    columns = {name: scaled[..., n] for n, name in enumerate(TABLE_NUMBERS)} | {
        "category": spread(np.array(categories), _NO_CATEGORY),
        "board": spread(squares, BOARD.depth),
        "example_id": spread(np.array(steps), -1),
        "reset": spread((times == 0).astype(np.int64), 0),
        "valid": spread(np.ones_like(times), 0),
        "window": np.array([window]),
    }
    return tfrecords.examples(columns)[0]


if __name__ == "__main__":
    run(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
