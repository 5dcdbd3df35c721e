"""The typing and validation of files, for tables that are already in memory."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from beam_jobs.errors import JobError, suggest
from beam_jobs.inputs.columns import Column
from beam_jobs.inputs.raw import Raw, unnest, whole
from beam_jobs.inputs.resolve import Resolver
from beam_jobs.inputs.values.batch import Batch
from beam_jobs.inputs.values.convert import convert


def convert_table(columns: Sequence[Column], table: pa.Table) -> Batch:
    arrays = unnest(zip(table.column_names, map(whole, table.columns), strict=True))
    raw = Raw(table.num_rows, arrays)
    resolver = Resolver(lambda name: [raw])
    settled = []
    for column in columns:
        for name in column.source_names:
            if name not in arrays:
                raise JobError(
                    f"{column.setting}: there is no column {name!r}. {suggest(name, arrays)}"
                )
        # The order of day and month stays open: another table might settle it the other way.
        kind = resolver.order_kind(column) if column.dtype == "order" else column.dtype
        settled.append(replace(column, dtype=kind))
    return convert(settled, raw, np.zeros(raw.rows, np.int64))
