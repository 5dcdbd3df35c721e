import datetime
import random
import zoneinfo

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from beam_jobs.config import read_job
from beam_jobs.config.scalars import parse_time
from beam_jobs.errors import JobError
from beam_jobs.transforms.arrays import zones

TIME = {"dtype": "timestamp"}
BERLIN = "Europe/Berlin"


def utc(text):
    return int(np.datetime64(text, "us").astype(np.int64))


@pytest.mark.parametrize("name", [BERLIN, "America/Sao_Paulo", "Australia/Lord_Howe"])
@pytest.mark.parametrize("year", [2018, 2050])
def test_zones_agree_with_datetime(name, year):
    zone, chance = zoneinfo.ZoneInfo(name), random.Random(0)
    seconds = utc(f"{year}") // 10**6 + np.array(sorted(chance.sample(range(17_520), 3000))) * 1800
    shown = [datetime.datetime.fromtimestamp(second, zone) for second in seconds.tolist()]
    local = np.array([time.replace(tzinfo=None) for time in shown], "M8[us]").view(np.int64)
    assert (zones.to_local(seconds * 10**6, name) == local).all()
    moments, is_unique = zones.to_utc(local, name)
    assert (moments // 10**6).tolist() == [time.replace(fold=0).timestamp() for time in shown]
    assert is_unique.tolist() == [
        t.utcoffset() == t.replace(fold=1 - t.fold).utcoffset() for t in shown
    ]


@pytest.mark.parametrize("spelling", ["%Y-%m-%d %H:%M", "%d.%m.%Y %H:%M", "typed"])
def test_times_without_an_offset_are_local(read, write, tmp_path, spelling):
    times = [datetime.datetime(2024, *day, 2, 30) for day in [(1, 15), (3, 31), (7, 15), (10, 27)]]
    path = write("x\n" + "\n".join(time.strftime(spelling) for time in times))
    if spelling == "typed":
        pq.write_table(pa.table({"x": times}), path := tmp_path / "d.parquet")
    result = read(path, {"x": TIME}, timezone=BERLIN)
    assert result.good("x") == [utc("2024-01-15T01:30"), utc("2024-07-15T00:30")]
    assert all("clock change in Europe/Berlin" in result.reason(row) for row in (1, 3))


def test_times_with_an_offset_and_counts_are_not_moved(read_cells):
    noon = utc("2024-10-27T12:00")
    cells = ["2024-10-27 13:00", "2024-10-27T12:00Z", "2024-10-27 08:00 EDT", "2024-10-27 14:00+02"]
    assert read_cells(cells, TIME, timezone=BERLIN).good("x") == [noon] * 4
    assert read_cells([noon // 10**6], TIME, timezone=BERLIN)["x"] == [noon]
    assert read_cells(cells[1:2], TIME | {"format": "%FT%RZ"}, timezone=BERLIN)["x"] == [noon]


@pytest.mark.parametrize("cell", ["2018-11-04", "Nov 4 2018", datetime.date(2018, 11, 4)])
def test_a_date_is_its_first_moment_where_midnight_is_skipped(read, tmp_path, cell):
    pq.write_table(pa.table({"x": [cell]}), path := tmp_path / "d.parquet")
    result = read(path, {"x": TIME}, timezone="America/Sao_Paulo")
    assert result.good("x") == [utc("2018-11-04T03:00")]


def test_a_date_and_a_time_of_day_add_up_to_their_moment(read, write):
    path = write("d,t,y\n2024-03-31,01:30,0\n2024-03-31,02:30,1\n2024-03-31,03:30,2\n")
    for clock in ("t", {"column": "t", "format": "%H:%M"}):
        result = read(path, ["y"], sequence={"order_by": ["d", clock]}, timezone=BERLIN)
        moments = np.add(result.good("order/0"), result.good("order/1"))[:, 0]
        assert moments.tolist() == [utc("2024-03-31T00:30"), utc("2024-03-31T01:30")]


ORDER = {"order_by": "x"}
LOCAL_JOBS = {
    "features.h.calendar": {"job": {"features": {"h": {"from": "x", "calendar": "hour"}}}},
    "sequence.every": {"sequence": ORDER | {"every": "1d"}},
    "sequence.max_gap": {"sequence": ORDER | {"max_gap": "36h"}},
    "split.starts": {
        "sequence": ORDER,
        "job": {"split": {"by": "time", "starts": {"e": "2024-Q2"}}},
    },
    "input.where.x": {"where": {"x": {"min": "2024-03-01"}}},
}


@pytest.mark.parametrize("key", LOCAL_JOBS)
def test_a_job_that_depends_on_local_time_asks_for_the_zone(read, write, tmp_path, key):
    winter = write("x,y\n2024-01-01 00:00+00:00,0\n", "a.csv")
    read(winter, ["y"], **LOCAL_JOBS[key])
    typed = pa.array([0], pa.timestamp("s", "Europe/London"))
    pq.write_table(pa.table({"x": typed, "y": [0]}), parquet := tmp_path / "d.parquet")
    summers = ["2024-07-01 00:00+01:00", "Jul 1 2024 00:00 CEST"]
    later = [write(f"x,y\n{cell},1\n", f"b{n}.csv") for n, cell in enumerate(summers)]
    for path in (parquet, [winter, later[0]], [winter, later[1]]):
        with pytest.raises(JobError, match=f"{key} depends on local time.*`input.timezone`"):
            read(path, ["y"], **LOCAL_JOBS[key])
        assert not read(path, ["y"], timezone="Europe/London", **LOCAL_JOBS[key]).bad


def test_other_jobs_need_no_zone(read, write):
    path = write("x\n2024-07-01 00:00+01:00\n")
    split = {"split": {"by": "time", "starts": {"eval": "2024-07-01T00:00+01:00"}}}
    result = read(path, {"x": TIME}, sequence=ORDER | {"every": "1h"}, job=split)
    assert result["x"] == [utc("2024-06-30T23:00")]


@pytest.mark.parametrize("test", ["2024-03-01", {"min": "2024-03", "max": "2024-03-01 00:30"}])
def test_where_is_local(read, write, test):
    path = write("x,y\n2024-02-29T22:00Z,0\n2024-02-29T23:00Z,1\n2024-03-01T00:00Z,2\n")
    result = read(path, ["y"], timezone=BERLIN, where={"x": test})
    assert result.filtered == [True, False, True]


def test_times_in_a_job_file_are_spelled_as_in_the_data():
    assert parse_time("2024 W09") == parse_time("2024-02-26T00") == utc("2024-02-26")
    assert parse_time("2025-W01", "%Y-W%W") == parse_time("20250106") == utc("2025-01-06")
    assert parse_time("03/04/2020") is None
    with pytest.raises(JobError, match="Did you mean 'Europe/Berlin'"):
        read_job({"input": {"path": "a", "timezone": "Europe/Berln"}, "features": ["x"]})
