"""The row operations give day by day what they give at once. These tests need no pipeline."""

import hashlib
from random import Random

import numpy as np
import pyarrow as pa
import pytest

from beam_jobs.blocks import last_rows, reading
from beam_jobs.blocks.sorting import SequenceOrder
from beam_jobs.config import read_job
from beam_jobs.dataset import series
from beam_jobs.dataset.manifest import Day
from beam_jobs.inputs import joins, memory
from beam_jobs.inputs.formats.arrow import raws_of
from beam_jobs.job import days, thresholds
from beam_jobs.job.operations import operations
from beam_jobs.job.work import WorkFolder
from beam_jobs.transforms.rows import carry, tables
from beam_jobs.transforms.rows.operation import scan_table
from tests.days.random_jobs import as_columns, random_job


def typed(job, source, rows):
    (raw,) = raws_of(source.request, memory.table_of(as_columns(rows)).to_batches(), "")
    batches = source.rules.batches(source.columns, raw, np.zeros(raw.rows, int))
    return reading.rows_in_memory(job, source, batches)


def saved(path):
    return days.SavedTable(str(path), hashlib.sha256(path.read_bytes()).hexdigest())


def plain_rows(table, keys):
    """Each row's values, with its key and whether it goes on from the row before."""
    rows, segment = tables.without_runs(table).to_pylist(), None
    for row in rows:
        assert series.key_values(keys, [row.pop("series_id")]) == [(row["key/0"].decode(),)]
        goes_on, segment = row["segment"] == segment, row.pop("segment")
        row["continues"] = goes_on or row.get("continues", False)
        row["id"] = row["id"] >= 0
    return rows


@pytest.mark.parametrize("seed", range(100, 125))
def test_day_by_day_equals_all_at_once(seed, tmp_path):
    keys, rows_by_day = random_job(Random(seed), tmp_path)
    job = read_job(keys | {"input": keys["input"] | {"path": "x"}, "output": tmp_path})
    every_row = [row for rows in rows_by_day for row in rows]
    with memory.spilled(as_columns(every_row)) as files:
        source = joins.open_source(job, files)
    columns, sides = joins.all_columns(source), joins.sides_of(source)
    whole = scan_table(operations(job, columns, sides), typed(job, source, every_row))

    found, earlier, names = [], None, days.saved_columns(job, columns)
    for number, rows in enumerate(filter(None, rows_by_day)):
        table = typed(job, source, rows)
        if earlier:
            last = earlier.last_rows.last_rows()
            table = pa.concat_tables([table, last.carried(table.schema, 0, len(last))])
            table = SequenceOrder().for_table(table).sort(table.combine_chunks())
        day = scan_table(operations(job, columns, sides, must_match=False, earlier=earlier), table)
        found += plain_rows(day.table, day.keys)

        folder = tmp_path / str(number)
        handover = last_rows.Handover(earlier and earlier.last_rows, (), SequenceOrder(), names)
        own = carry.last_of_each(day.table.select(["series_id", "id", *names]))
        (name,) = last_rows.save_last(WorkFolder("", run_folder=str(folder)), [own], handover)
        series.write_series(str(folder / "keys"), day.keys)
        order = thresholds.order_kinds(columns)
        earlier = days.Earlier(Day(), saved(folder / "keys"), saved(folder / name), order)

    found.sort(key=lambda row: row["key/0"])
    assert found == sorted(plain_rows(whole.table, whole.keys), key=lambda row: row["key/0"])
