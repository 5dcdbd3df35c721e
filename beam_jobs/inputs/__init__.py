"""Reads, types and validates the input, without Beam.

    files = find_files(job.input)
    source = open_source(job, files)
    for group in group_files(files):
        for task in plan_tasks(source, group):
            for batch in read_task(source, task): ...

Each format's `Reader` gives untyped `Raw` batches; `convert` types them all in the same way.
"""

from beam_jobs.inputs.columns import (
    START,
    Column,
    feature_column,
    length_column,
    names_images,
    requested_columns,
)
from beam_jobs.inputs.files import InputFile, find_files, group_files
from beam_jobs.inputs.formats.objects import rows_to_table
from beam_jobs.inputs.head import Head, read_head
from beam_jobs.inputs.joins import empty_source, open_source
from beam_jobs.inputs.memory import COLLECTION, IN_MEMORY, is_data, is_unordered, spilled
from beam_jobs.inputs.named_images import stamp_images
from beam_jobs.inputs.source import NoRowsError, Source, estimate_rows
from beam_jobs.inputs.tasks import ReadTask, plan_tasks, read_task
from beam_jobs.inputs.values.batch import Batch

__all__ = [
    "COLLECTION",
    "IN_MEMORY",
    "START",
    "Batch",
    "Column",
    "InputFile",
    "NoRowsError",
    "ReadTask",
    "Head",
    "Source",
    "empty_source",
    "estimate_rows",
    "feature_column",
    "find_files",
    "group_files",
    "is_data",
    "is_unordered",
    "length_column",
    "names_images",
    "open_source",
    "plan_tasks",
    "read_task",
    "requested_columns",
    "rows_to_table",
    "read_head",
    "spilled",
    "stamp_images",
]
