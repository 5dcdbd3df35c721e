import datetime
import uuid

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from beam_jobs import DataError, JobError

CSV = """x,code,size,flag,day
0,007,1.5,True,2020-01-30
1,7,1.50,false,2020-01-31
2,7.0,,TRUE,2020-02-01
3,,9007199254740993,no,
4,b,-2,true,2020-02-02
"""


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ({"code": "007"}, [0]),
        ({"code": 7}, [1, 2]),
        ({"code": ["b", ""]}, [3, 4]),
        ({"code": {"not": 7}}, [0, 3, 4]),
        ({"code": {"not": ["", "b"]}}, [0, 1, 2]),
        ({"flag": True}, [0, 2, 4]),
        ({"size": {"min": 1.5, "max": 1.5}}, [0, 1]),
        ({"size": {"max": 9007199254740992}}, [0, 1, 4]),
        ({"size": {"min": 9007199254740993}}, [3]),
        ({"day": {"min": "2020-01-31", "max": datetime.date(2020, 2, 1)}}, [1, 2]),
        ({"x": {"min": 1, "not": 2}, "flag": {"not": "no"}}, [1, 4]),
    ],
)
def test_rows_that_fail_a_test_leave_their_ids_unused(intake, where, kept):
    read = intake(CSV, ["x"], where=where)
    assert read["x"] == read.ids == kept
    assert (read.counts.filtered, read.counts.file_rows) == (5 - len(kept), [5])


def test_typed_columns_compare_in_their_own_type(intake, tmp_path):
    days = [datetime.datetime(2020, 1, day) for day in (1, 2, 3)]
    columns = {
        "x": [0, 1, 2],
        "tenth": pa.array([0.1, 0.2, None], pa.float32()),
        "at": pa.array(days, pa.timestamp("ms", "UTC")),
        "ok": [True, False, None],
        "kind": pa.array(["a", "b", "a"]).dictionary_encode(),
    }
    pq.write_table(pa.table(columns), path := tmp_path / "d.parquet")
    for where, kept in [
        ({"tenth": "0.10"}, [0]),
        ({"tenth": {"max": 0.1}}, [0]),
        ({"tenth": {"not": ""}}, [0, 1]),
        ({"at": "2020-01-02"}, [1]),
        ({"at": {"min": "2020-01-02"}}, [1, 2]),
        ({"ok": {"not": True}}, [1, 2]),
        ({"x": [1.0, "two"]}, [1]),
        ({"kind": "a"}, [0, 2]),
    ]:
        assert intake(path, ["x"], where=where)["x"] == kept, where


def test_the_empty_text_stands_for_every_spelling_of_missing(intake):
    assert intake(CSV, ["x"], where={"code": {"not": ""}}, missing_values=["b"])["x"] == [0, 1, 2]


@pytest.mark.parametrize("cell", ["0.50", ".5", "5e-01", "+0.5", " 0.500", "0,5"])
def test_a_number_is_equal_in_any_spelling(intake, cell):
    text = f'x,dose\n0,0.5\n1,"{cell}"\n2,5\n3,half\n'
    assert intake(text, ["x"], where={"dose": 0.5})["x"] == [0, 1]
    assert intake(text, ["x"], where={"dose": {"not": "0.50"}})["x"] == [2, 3]


def test_codes_and_long_ids_are_not_rounded_into_numbers(intake):
    text = "x,id\n0,279e3\n1,279000\n2,9007199254740993\n3,true\n"
    assert intake(text, ["x"], where={"id": [279000, 9007199254740992, 1]})["x"] == [1]


def test_a_number_with_two_readings_is_asked_about(intake):
    text = 'x,n,month\n0,"2,000",03\n1,2000,10\n'
    with pytest.raises(DataError, match="`input.decimal`"):
        intake(text, ["x"], where={"n": 2000})
    assert intake(text, ["x"], where={"n": 2000}, decimal=".")["x"] == [0, 1]
    with pytest.raises(JobError, match="List '03'"):
        intake(text, ["x"], where={"month": {"not": 3}})
    assert intake(text, ["x"], where={"month": {"not": "03"}})["x"] == [1]


def test_a_date_is_equal_in_any_spelling(intake):
    text = "x,day\n0,2020-01-31 00:00:00\n1,31.01.2020\n2,never\n3,2020-02-01\n"
    assert intake(text, ["x"], where={"day": "2020-01-31"})["x"] == [0, 1]


def test_a_uuid_equals_its_text(intake, tmp_path):
    ids = [uuid.UUID(int=0xAB << 100), None, uuid.UUID(int=1)]
    column = pa.array([each and each.bytes for each in ids], pa.binary(16)).cast(pa.uuid())
    pq.write_table(pa.table({"id": column}), path := tmp_path / "d.parquet")
    read = intake(path, {"id": {"dtype": "string"}}, where={"id": {"not": str(ids[0]).upper()}})
    assert read["id"] == [None, str(ids[2]).encode()]


def test_only_rows_that_stay_are_validated_and_settle_shapes(intake):
    rows = [{"kind": "note", "v": ["a"] * 3}] * 5 + [{"kind": "reading", "v": [1, 2]}]
    assert intake(rows, ["v"], where={"kind": "reading"})["v"] == [[1, 2]]


def test_a_row_that_cannot_be_tested_is_bad_and_not_filtered(intake):
    text = "x,n,k\n0,1,a\n1,many,a\n2,many,b\n3,1,b,c\n"
    read = intake(text, ["x"], {"bad_rows": {"max": 2}}, where={"n": {"min": 0}, "k": "a"})
    assert (read["x"], read.counts.filtered) == ([0], 1)
    assert [reject["row"] for reject in read.rejects] == [2, 4]


def test_a_format_settles_the_times_that_are_tested(intake):
    text = "x,day\n0,01/02/2020\n1,03/02/2020\n"
    with pytest.raises(JobError, match="format"):
        intake(text, ["x"], where={"day": {"min": "2020-02-02"}})
    where = {"day": {"min": "2020-02-02", "format": "%d/%m/%Y"}}
    assert intake(text, ["x"], where=where)["x"] == [1]


@pytest.mark.parametrize(
    ("where", "error", "message"),
    [
        ({"cod": 7}, JobError, "input.where.cod: .* Did you mean 'code'"),
        ({"x": {"min": 3, "max": 2}}, JobError, "`min` is above `max`"),
        ({"x": {"min": "a"}}, JobError, "both numbers, or both times"),
        ({"x": {}}, JobError, "a test is a value"),
        ({"code": "c"}, DataError, "no rows that pass `input.where`"),
    ],
)
def test_mistakes_are_named(intake, where, error, message):
    with pytest.raises(error, match=message):
        intake(CSV, ["x"], where=where)


@pytest.mark.parametrize("third", ["1,3,9", "1,three", "maybe,3"])
def test_a_series_starts_after_a_rejected_row_that_may_have_held_its_flag(intake, third):
    job = {"sequence": {"starts_when": "s"}, "bad_rows": {"max": 1}}
    read = intake(f"s,x\n1,1\n0,2\n{third}\n0,4\n0,5\n", ["x"], job)
    assert read.series("x") == [[1, 2], [4, 5]]
    assert "1 rejected row lies inside series" in read.warnings
    assert "d.csv, row 3" in read.warnings


def test_a_flag_outlives_its_filtered_row_and_a_false_one_cuts_nothing(intake):
    job = {"sequence": {"starts_when": "s"}, "bad_rows": {"max": 1}}
    read = intake("s,x,k\n1,1,a\n0,?,a\n0,2,a\n1,3,b\n0,4,a\n", ["x"], job, where={"k": "a"})
    assert read.series("x") == [[1, 2], [4]]


def test_rejected_rows_of_a_plain_table_need_no_warning(intake):
    assert not intake("x\n1\nb\n", ["x"], {"bad_rows": {"max": 1}}).warnings
