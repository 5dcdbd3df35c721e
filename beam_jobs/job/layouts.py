"""A job's windows over a stream of known length, and the sizes that follow."""

from collections.abc import Mapping

from beam_jobs import limits
from beam_jobs.config import Job
from beam_jobs.config.arrangement import TRAIN
from beam_jobs.dataset.index import MAX_CELLS
from beam_jobs.dataset.manifest import Feature, Stored
from beam_jobs.dataset.read.shards import FRAME_BYTES
from beam_jobs.errors import DataError, JobError
from transforms.sequence import cursors
from transforms.sequence.cursors import Layout

_VALUE_BYTES = {"float32": 4, "float64": 8, "uint8": 1}
_USUAL_INTEGER_BYTES = 3
_STRING_OVERHEAD_BYTES = 2
_ENTRY_OVERHEAD_BYTES = 11  # tags and lengths around each feature of a record
_NOTABLE_OUTPUT_BYTES = 100_000
_NOTABLE_GROWTH = 20


def layout_of(job: Job, split: str, length: int) -> Layout:
    windows = job.windows
    if windows is None:
        return cursors.lay_out_rows(length)
    return cursors.lay_out(
        length,
        windows.batch_size,
        windows.time_depth,
        windows.spacing_of(split),
        windows.end,
        windows.count_of(split),
        windows.align_series,
    )


def check_layout(job: Job, split: str, layout: Layout) -> list[str]:
    """Raises if train would be empty, and returns warnings about what is legal but suspect."""
    if not layout.windows:
        problem = f"The split {split!r} has no rows."
        if layout.length:
            needed = layout.batch_size * layout.time_depth
            if job.windows and job.windows.spacing_of(split):
                needed = (layout.batch_size - 1) * layout.spacing + layout.time_depth
            problem = (
                f"The split {split!r} has {layout.length:,} rows, but with `end: drop` one window "
                f"needs {needed:,}. Use `end: pad`, or smaller windows."
            )
        if split == TRAIN:
            raise DataError(problem)
        return [problem]
    warnings = []
    lengths = layout.lane_lengths()
    if empty := int((lengths == 0).sum()):
        warnings.append(
            f"In {split!r}, {empty} of {layout.batch_size} lanes are empty: cursors "
            f"{layout.spacing:,} apart start past the end of {layout.length:,} rows. "
            "Lower batch_size or inter_cursor_space."
        )
    if layout.repeated:
        warnings.append(
            f"In {split!r}, lanes overlap and repeat each other: {layout.repeated:,} of "
            f"{int(lengths.sum()):,} cells hold a row again, as cursors {layout.spacing:,} apart "
            f"take {layout.steps:,} steps each over {layout.length:,} rows."
        )
    return warnings


def check_growth(input_bytes: int, output_bytes: int) -> list[str]:
    if not input_bytes or output_bytes < max(_NOTABLE_OUTPUT_BYTES, _NOTABLE_GROWTH * input_bytes):
        return []
    return [
        f"The output is about {output_bytes // input_bytes:,} times larger than the input. Look "
        "for dense one-hots, overlapping lanes or padding; or use `compression: gzip`."
    ]


def cells_per_record(job: Job) -> int:
    return job.windows.batch_size * job.windows.time_depth if job.windows else 1


def record_bytes(
    job: Job, features: Mapping[str, Feature], text_bytes: Mapping[str, float] | None = None
) -> int:
    """About how large a record is. `text_bytes` gives the mean length of a row's plain text."""
    row = _USUAL_INTEGER_BYTES + 2.0 * bool(job.windows)
    for name, feature in features.items():
        row += feature.stored.size * _value_bytes(feature.stored, feature.dtype)
        if feature.dtype == "string":
            row += (text_bytes or {}).get(feature.target_of or name, 0)
    names = sum(len(name) + _ENTRY_OVERHEAD_BYTES for name in (*features, "example_id"))
    return int(row * cells_per_record(job)) + names + FRAME_BYTES


def _value_bytes(stored: Stored, loaded_dtype: str) -> int:
    if stored.dtype == "string":
        return _STRING_OVERHEAD_BYTES
    if stored.depth is not None:
        return -(-stored.depth.bit_length() // 7)
    return 1 if loaded_dtype == "bool" else _VALUE_BYTES.get(stored.dtype, _USUAL_INTEGER_BYTES)


def check_record_size(job: Job, size: int) -> None:
    if size > limits.OUTPUT_RECORD_BYTES:
        raise JobError(
            f"One record of {cells_per_record(job):,} rows would be {size / 1e9:.1f} GB "
            f"({size:,} bytes), but a tf.train.Example has a limit of 2 GB. Lower batch_size or "
            "time_depth, or store images as `dtype: uint8` without `scale`."
        )


def count_shards(job: Job, records: int, size: int) -> int:
    fitting = min(int(job.output.shard_mb * 2**20 / size), MAX_CELLS // cells_per_record(job))
    count = cursors.ceil_div(records, max(fitting, 1))
    # Workers take equal numbers of shards, and come in even numbers.
    return count if count <= 2 else min(count + count % 2, records)
