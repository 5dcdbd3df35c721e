import datetime
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from beam_jobs import inputs
from beam_jobs.config import read_job
from beam_jobs.errors import JobError

DAYS = [datetime.date(2024, 1, 12) - datetime.timedelta(n) for n in range(12)]
SAMPLES = {"samples": {"context": 2}}


def settle(path, job=SAMPLES, **options):
    job = read_job({"input": {"path": path, **options}, "features": ["y"], "output": "out", **job})
    return inputs.open_source(job, inputs.find_files(job.input))


def table(times, keys="a"):
    return "key,when,y\n" + "".join(f"{key},{time},0\n" for time in times for key in keys)


@pytest.mark.parametrize(
    "spelling", ["%F", "%d/%m/%Y", "%m/%d/%y", "%b %d %Y", "%d:00", "20%d-W01"]
)
def test_an_unused_column_of_falling_times_stops_the_job(write, spelling):
    times = [day.strftime(spelling) for day in DAYS]
    with pytest.raises(JobError, match=r"`sequence.order_by: \[when\]`, or `order_by: \[\]`"):
        settle(write(table(times)))
    assert settle(write(table(times[::-1])))


def test_typed_times_and_lists_of_times_show_it_too(write, tmp_path):
    pq.write_table(pa.table({"when": DAYS, "y": range(12)}), tmp_path / "d.parquet")
    with pytest.raises(JobError, match="order_by"):
        settle(tmp_path / "d.parquet", {"split": {"by": "time", "fractions": {"train": 1}}})
    episode = json.dumps({"when": list(map(str, DAYS)), "y": [0] * 12})
    with pytest.raises(JobError, match="order_by"):
        settle(write(episode, "d.jsonl"), steps="y")


def test_only_steps_within_a_series_count(write):
    by_key = SAMPLES | {"sequence": {"series_by": "key"}}
    short = "key,when,y\n" + "".join(f"{key},{day},0\n" for key in "abc" for day in DAYS[:3])
    with pytest.raises(JobError, match="order_by"):
        settle(write(short), by_key)
    opened = "key,when,y\n" + "".join(f"{n},{day},0\n" * 3 for n, day in enumerate(DAYS))
    assert settle(write(opened), by_key)


def test_the_first_change_may_come_late(write):
    with pytest.raises(JobError, match="order_by"):
        settle(write(table(DAYS[:2], keys=range(20_000))))


@pytest.mark.parametrize(
    ("times", "job"),
    [
        (DAYS, {}),
        (DAYS, SAMPLES | {"sequence": {"order_by": []}}),
        ([f"{day:%Y%m%d}" for day in DAYS], SAMPLES),
        (DAYS[:10] + DAYS[:1], SAMPLES),
    ],
)
def test_jobs_that_go_on(write, times, job):
    assert settle(write(table(times)), job)
