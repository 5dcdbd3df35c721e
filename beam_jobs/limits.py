"""What a job may use. Larger input is refused, so that no file can exhaust a worker's memory."""

import os

MIB = 1 << 20

OUTPUT_RECORD_BYTES = (2 << 30) - 1  # protobuf cannot parse a larger message
LOADED_BYTES = 4096 * MIB  # one batch that `open` or `load` hands out
INPUT_RECORD_BYTES = 256 * MIB  # one TFRecord, JSON line or image file
FIELD_BYTES = 16 * MIB  # one CSV row, or one text value that is encoded
NESTING = 32  # brackets inside one another, in a JSON line or a job file
PADDED_VALUES = 1 << 22  # in one row of a feature with `max_length`
ONE_HOT_WIDTH = 1 << 24  # floats in one row's expanded encoding
QUANTILE_SIZE = 4096  # values in one row of a feature with `scale: quantile`
SERIES_SCALINGS = 50_000_000  # keys times values in a row with `scale_by`; a graph holds 2 GB
SIDE_TABLE_ROWS = 20_000_000
SIDE_TABLE_BYTES = 1024 * MIB  # in its files, and once it is read
IMAGE_PIXELS = 1 << 26
JOB_FILE_BYTES = 16 * MIB
JOB_FILE_VALUES = 2_000_000  # after YAML aliases are expanded


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
