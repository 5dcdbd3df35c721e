import csv
import datetime
import gzip
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather as feather
import pyarrow.parquet as pq
import pytest

from beam_jobs.errors import DataError, JobError


@pytest.fixture
def parquet(tmp_path):
    def parquet(columns, name="data.parquet", **options):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(columns), tmp_path / name, **options)
        return tmp_path / name

    return parquet


def test_the_reference_file(read, shared_data):
    with open(shared_data / "delta_binary_packed_expect.csv", newline="") as file:
        header, *rows = csv.reader(file)
    features = dict.fromkeys(header, {"dtype": "int64"})
    result = read(shared_data / "delta_binary_packed.parquet", features)
    assert not result.bad
    assert [list(row.values()) for row in result.table.to_pylist()] == [
        list(map(int, row)) for row in rows
    ]


def test_nulls_in_lists_are_missing(read, parquet):
    path = parquet({"x": [[1.0, None], None, [float("nan"), 4.0]]})
    assert read(path, {"x": {"fill": "0"}})["x"] == [[1, None], [None, None], [None, 4]]
    assert read(path, {"x": {"fill": "0", "dtype": "float64"}})["x"][0] == [1, None]
    assert list(read(path, ["x"]).bad) == [0, 1, 2]


def test_typed_columns_as_text(read, parquet):
    columns = {
        "n": [2**60 + 1, None],
        "b": [True, False],
        "d": [datetime.date(2020, 2, 14), None],
        "c": pa.array(["k", None]).dictionary_encode(),
        "f": [1.5, float("nan")],
    }
    result = read(parquet(columns), dict.fromkeys(columns, {"encode": "one_hot"}))
    assert list(result.table.to_pydict().values()) == [
        [b"1152921504606846977", None],
        [b"true", b"false"],
        [b"2020-02-14", None],
        [b"k", None],
        [b"1.5", None],
    ]


def test_times_decimals_and_halves(read, parquet):
    path = parquet(
        {
            "t": pa.array([1999, 1998], pa.timestamp("ns", "Asia/Tokyo")),
            "d": [datetime.date(1970, 1, 2)] * 2,
            "m": [Decimal("1.250"), Decimal("-3.000")],
            "h": pa.array([0.5, 2], pa.float32()).cast(pa.float16()),
        }
    )
    time = {"dtype": "timestamp"}
    result = read(path, {"t": time, "d": time, "m": {}, "h": {}}, sequence={"order_by": "t"})
    assert (result["t"], result["d"]) == ([1, 1], [86_400_000_000] * 2)
    assert (result["m"], result["h"]) == ([1.25, -3], [0.5, 2])
    assert result["order/0"][0] > result["order/0"][1]
    with pytest.raises(JobError, match="dtype: timestamp"):
        read(path, ["t"])


def test_struct_fields_and_partition_folders(read, parquet, tmp_path):
    parquet({"p": [{"x": 1, "y": 2}, None], "p.z": [5, 6]}, "city=S%C3%A3o/part-0")
    result = read(tmp_path, {"p.y": {"fill": "0"}, "p.z": {}, "city": {"dtype": "string"}})
    assert (result["p.y"], result["p.z"]) == ([2, None], [5, 6])
    assert result["city"] == ["São".encode()] * 2


def test_row_groups_are_shared_out(read, parquet):
    result = read(parquet({"x": range(1000)}, row_group_size=100), ["x"], task_bytes=1000)
    assert len(result.tasks) > 3 and result["x"] == list(range(1000))


def test_gzip_around_parquet(read, parquet, write):
    assert read(write(gzip.compress(parquet({"x": [1]}).read_bytes()), "a.gz"), ["x"])["x"] == [1]


def test_damage(read, parquet, write):
    data = parquet({"x": range(1000)}, write_page_checksum=True).read_bytes()
    for damaged in (
        data[:-6],
        data[:500] + b"oops" + data[504:],
        data[:-30] + bytes(26) + data[-4:],
    ):
        with pytest.raises(DataError, match="a.parquet is cut, damaged"):
            read(write(damaged, "a.parquet"), ["x"])
    with pytest.raises(DataError, match="is 0 bytes"):
        read([parquet({"x": [1]}), write(b"", "a.parquet")], ["x"])
    with pytest.raises(DataError, match="no rows"):
        read(parquet({"x": pa.array([], pa.int64())}), ["x"])


def test_int96_times_keep_far_years_and_near_nanoseconds(read, parquet):
    days = [datetime.datetime(year, 12, 31) for year in (9999, 2020, 1)]
    path = parquet({"t": days}, use_deprecated_int96_timestamps=True)
    since_1970 = [
        (day - datetime.datetime(1970, 1, 1)) // datetime.timedelta.resolution for day in days
    ]
    assert read(path, {"t": {"dtype": "timestamp"}})["t"] == since_1970
    ticks = pa.array([1002, 1001], pa.timestamp("ns"))
    path = parquet({"t": ticks, "x": [0, 0]}, use_deprecated_int96_timestamps=True)
    later, earlier = read(path, ["x"], sequence={"order_by": "t"})["order/0"]
    assert later > earlier


def test_periods_are_their_first_moments(read, tmp_path):
    pd.DataFrame({"m": pd.PeriodIndex(["1970-02", None], freq="M")}).to_parquet(tmp_path / "a")
    assert read(tmp_path, {"m": {"dtype": "timestamp", "fill": "0"}})["m"] == [
        31 * 86_400 * 10**6,
        None,
    ]


def test_a_field_in_a_list_of_structs_is_a_list(read, parquet):
    events = [[{"item": 1, "at": {"x": 5}}, {"item": 2}], None, [None, {"item": 3, "at": {"x": 6}}]]
    tags = pa.array([[("a", 1)]] * 3, pa.map_(pa.string(), pa.int64()))
    path = parquet({"tags": tags, "events": events, "user": [7, 8, 9]})
    result = read(path, {"events.item": {"fill": "0"}, "events.at.x": {"fill": "0"}, "user": {}})
    assert result["events.item"] == [[1, 2], [None, None], [None, 3]]
    assert (result["events.at.x"], result["user"]) == (
        [[5, None], [None, None], [None, 6]],
        [7, 8, 9],
    )


def test_columns_that_the_job_does_not_use_are_not_read(read, parquet, write):
    path = parquet({"e": [[{"a": 1, "b": 2}]]})
    unused = pq.read_metadata(path).row_group(0).column(1)
    data, start = bytearray(path.read_bytes()), unused.dictionary_page_offset
    data[start : start + unused.total_compressed_size] = bytes(unused.total_compressed_size)
    assert read(write(data, "a.parquet"), ["e.a"])["e.a"] == [[1]]


@pytest.mark.parametrize(("gap", "kind"), [("1", "number"), ("40d", "time")])
def test_periods_order_as_what_the_job_compares_them_with(read, tmp_path, gap, kind):
    pd.DataFrame({"m": pd.period_range("2020-01", periods=2, freq="M"), "x": 1}).to_parquet(
        tmp_path / "a"
    )
    result = read(tmp_path, ["x"], sequence={"order_by": "m", "max_gap": gap})
    assert result.source.columns[1].dtype == kind


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 0, 2), (1, 2, 0)])
def test_a_tensor_has_its_logical_order(read, tmp_path, order):
    stored = np.arange(48, dtype=np.float32).reshape(2, 2, 3, 4)
    kind = pa.fixed_shape_tensor(pa.float32(), [2, 3, 4], permutation=order)
    x = pa.ExtensionArray.from_storage(kind, pa.FixedSizeListArray.from_arrays(stored.ravel(), 24))
    expected = np.stack([tensor.transpose(order) for tensor in stored])
    pq.write_table(pa.table({"x": x}), tmp_path / "a.parquet")
    feather.write_feather(pa.table({"x": x}), tmp_path / "b.arrow", chunksize=1)
    result = read(tmp_path, ["x"])
    assert result.source.columns[0].shape == expected.shape[1:]
    assert result["x"] == expected.reshape(2, -1).tolist() * 2
