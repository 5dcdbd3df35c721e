"""Reads the features that `aggregate` merges: only the values that pass their `where`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from beam_jobs.config import Job
from beam_jobs.inputs.columns import Column, feature_column
from beam_jobs.inputs.raw import Raw, is_text
from beam_jobs.inputs.resolve import Resolver
from beam_jobs.inputs.rows import where
from beam_jobs.inputs.values.batch import Findings
from beam_jobs.inputs.values.cells import cells_of, is_present, mask, tidy
from beam_jobs.inputs.values.convert import convert_columns


def tested_columns(job: Job, others: Sequence[Column]) -> dict[tuple[str, str], Column]:
    """What the tests read, by feature and by the input's column."""
    return {
        (own, name): replace(
            where.column_of(name, rule, job.input, others, f"features.{own}"),
            name=f"{where.PREFIX}{own}\0{name}",
        )
        for own, feature in job.features.items()
        for name, rule in feature.where.items()
    }


def with_tests(job: Job, columns: Sequence[Column], resolver: Resolver) -> list[Column]:
    """`columns` less the `tested_columns`, which become the tests of their features."""
    by_name = {column.name: column for column in columns}
    for (own, name), tested in tested_columns(job, ()).items():
        test = where.Test(resolver.resolve(by_name.pop(tested.name)), job.features[own].where[name])
        column = by_name[feature_column(own)]
        by_name[column.name] = replace(column, tests=(*column.tests, test))
    return list(by_name.values())


def convert(columns: Sequence[Column], raw: Raw, findings: Findings) -> pa.Table:
    """`convert_columns`, in which a value that its feature does not want is not even read."""
    special = {column.name: column for column in columns if column.tests or column.is_counted}
    if not special:
        return convert_columns(columns, raw, findings)
    table = convert_columns([c for c in columns if c.name not in special], raw, findings)
    arrays = dict(zip(table.column_names, table.columns, strict=True))
    for column in special.values():
        passes = np.ones(raw.rows, bool)
        for test in column.tests:
            passes &= test.passes(raw, findings)
        if column.is_counted:
            arrays[column.name] = _ones(column, raw, passes)
        else:
            rows = pa.array(np.arange(raw.rows), mask=~passes)
            cells = {name: cells_of(raw, name).take(rows) for name in column.source_names}
            arrays[column.name] = convert_columns([column], replace(raw, columns=cells), findings)[
                0
            ]
    return pa.table({column.name: arrays[column.name] for column in columns})


def _ones(column: Column, raw: Raw, passes: np.ndarray) -> pa.Array:
    """For each row, the number of values that it has, so that counting is summing."""
    counts = np.zeros(raw.rows, column.dtype)
    for name in () if column.is_counted == "rows" else column.source_names:
        cells = cells_of(raw, name)
        is_spelled = is_text(cells.type) and raw.spelling.encoding
        counts += (
            is_present(tidy(cells, raw.spelling))
            if is_spelled
            else ~mask(cells.is_null(nan_is_null=True))
        )
    return pa.array((counts + (column.is_counted == "rows")).astype(column.dtype) * passes)
