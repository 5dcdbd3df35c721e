"""Typing and validation, which all formats share."""

import datetime
import math
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from beam_jobs import inputs, limits
from beam_jobs.config import Job
from beam_jobs.errors import JobError

BOARD = {
    "encode": "positional",
    "alphabet": "PNBRQKpnbrqk",
    "positions": 64,
    "row_separator": "/",
    "row_width": 8,
    "stop": " ",
}


def convert(table, features, **sections):
    with inputs.spilled(table) as files:
        job = {"input": files[0].path, "output": "out", "features": features, **sections}
        source = inputs.open_source(Job.model_validate(job), files)
        (batch,) = inputs.read_task(source, *inputs.plan_tasks(source, files))
    assert batch.table.schema.types == [column.arrow_type for column in source.columns]
    return batch


def test_spellings_of_missing_numbers(read_cells):
    cells = ["4", "NA", "", " null ", "NaN", "#N/A", "8"]
    for dtype in ("float32", "float64", "int64", "uint8"):
        result = read_cells(cells, {"dtype": dtype, "fill": "0"})
        assert (result["x"], result.bad) == ([4, *[None] * 5, 8], {})
    result = read_cells(cells, {})
    assert list(result.bad) == [1, 2, 3, 4, 5]
    assert result.bad[1] == {"column": "x", "value": "NA", "reason": "is missing; set `fill`"}


def test_a_blank_start_keeps_the_declared_type(read_cells):
    result = read_cells([""] * 100_000 + [2**60 + 1], {"dtype": "int64", "fill": "0"})
    assert result["x"] == [None] * 100_000 + [2**60 + 1]


INTEGERS = {"3.0": 3, " +7 ": 7, "1e3": 1000, "−2": -2, "007": 7, "1 000": 1000, "-0.0": 0}
INTEGERS |= {str(n): n for n in (2**60 + 1, 2**63 - 1, -(2**63))} | {f"{2**60 + 1}.00": 2**60 + 1}
NO_INTEGERS = ["3.5", "0x10", str(2**63), str(-(2**63) - 1), "1e30", "inf", "1_0", "1e-400", "1 2"]
NO_INTEGERS += ["9007199254740992.5", "1.00000000000000000001"]


def test_integers_are_exact_alone_and_together(read_cells):
    for text, number in INTEGERS.items():
        assert read_cells([text], {"dtype": "int64"}).good("x") == [number]
    for text in NO_INTEGERS:
        assert read_cells([text], {"dtype": "int64"}).bad[0]["value"] == text
    together = read_cells([*INTEGERS, *NO_INTEGERS], {"dtype": "int64"})
    assert together.good("x") == list(INTEGERS.values())


def test_ranges(read_cells):
    assert read_cells([0, 255, 300, -1], {"dtype": "uint8"}).good("x") == [0, 255]
    assert read_cells([1, "inf"], {"scale": "z_score"}).good("x") == [1]
    assert read_cells(["-inf", "1e39", "1e999"], {}).good("x") == [-math.inf]
    assert read_cells(["1e39", "1e999", "0.1"], {"dtype": "float64"}).good("x") == [1e39, 0.1]


def test_typed_numbers_are_exact_too():
    table = pa.table({"x": [3.0, 3.5, 2.0**63, math.nan, math.inf, -(2.0**63)]})
    batch = convert(table, {"x": {"dtype": "int64", "fill": "0"}})
    assert batch.bad["index"].to_pylist() == [1, 2, 4]
    assert batch.table[0].take([0, 3, 5]).to_pylist() == [3, None, -(2**63)]
    table = pa.table({"x": pa.array([2**63 - 1, 2**63], pa.uint64())})
    assert convert(table, {"x": {"dtype": "int64"}}).bad["index"].to_pylist() == [1]


def test_flags(read_cells):
    result = read_cells(["TRUE", "no", "1", "0.0", " y", "2", "maybe", ""], {"dtype": "bool"})
    assert result.good("x") == [True, False, True, False, True]


def test_order_keys_keep_all_digits(read_cells):
    cells = ["-1", "1700000000.25", "1700000000.250000001", "1700000000.50", 2**60, 2**60 + 1]
    result = read_cells([*cells, "", "inf"], None)
    keys = result.good("order/0")
    assert len(keys) == 6 and all(a < b for a, b in zip(keys, keys[1:], strict=False))
    assert result.reason(6) == "is missing, and sequence.order_by needs it"


def test_text_is_never_ordered_by_accident(read_cells):
    with pytest.raises(JobError, match="dtype: string"):
        read_cells(["ab", "cd"], None)


def test_a_series_key_is_text_and_never_missing(read, write):
    result = read(write("k,x\n01,1\n,2\n"), ["x"], sequence={"series_by": "k"})
    assert (result.good("key/0"), result.bad[1]["column"]) == ([b"01"], "k")


def test_boards(read_cells):
    cells = ["k7/8/8/8/8/8/8/6QK b - - 0 1", "k6/8/8/8/8/8/8/8", "k8/8/8/8/8/8/8/8", ""]
    result = read_cells(cells, BOARD)
    assert {row: result.reason(row) for row in result.bad} == {
        1: "its row 1 is 7 wide, not 8",
        2: "its row 1 is 9 wide, not 8",
    }


def test_a_stack_names_the_column_at_fault(read, write):
    features = {"x": {"from": {"first": "a", "last": "d"}, "shape": [2, 2]}}
    result = read(write("a,b,c,d\n1,2,3,4\n5,6,oops,\n"), features)
    assert result.good("x") == [[1, 2, 3, 4]]
    assert (result.bad[1]["column"], result.bad[1]["value"]) == ("c", "oops")
    with pytest.raises(JobError, match="holds 3 values, but its 2 columns have 2"):
        read(write("a,b\n1,2\n"), {"x": {"from": ["a", "b"], "shape": [3]}})


def test_a_stack_of_text(read, write):
    path = write("a,b\nx,\ny,z\n")
    stack = {"from": ["b", "a"]}
    assert read(path, {"s": stack | {"encode": "one_hot"}})["s"] == [[None, b"x"], [b"z", b"y"]]
    assert read(path, {"s": stack | {"encode": "multi_hot"}})["s"] == [b"x", b"z,y"]


def test_lists_in_cells(read_cells):
    result = read_cells(["[1, 2.5]", "[ 3  4 ]", "[5]", ""], {"fill": "0"})
    assert result.good("x") == [[1, 2.5], [3, 4], [None, None]]


def test_bad_values_are_printable_and_short(read_cells):
    value = read_cells(["\x1b[2J\n" + "x" * 999], {}).bad[0]["value"]
    assert value.startswith("\\x1b[2J\\n") and len(value) == 200


def test_the_limit_on_encoded_text():
    table = pa.table({"x": ["a", "b" * (limits.FIELD_BYTES + 1)]})
    (fault,) = convert(table, {"x": {"encode": "index"}}).bad.to_pylist()
    assert (fault["index"], fault["reason"]) == (1, "is longer than the limit of 16 MiB")


def test_rows_in_memory_lose_nothing():
    zone = datetime.timezone(datetime.timedelta(hours=1))
    first = {"n": 2**60 + 1, "d": Decimal("0.1"), "b": b"\xff", "v": np.array([1, 2]), "s": 1}
    second = {"n": None, "d": np.float32(0.5), "b": "é", "v": (3, None), "s": True}
    third = {"n": 4.0, "d": 2**70, "s": np.str_("x")}
    times = [datetime.datetime(1970, 1, 1, 0, 0, 1), datetime.datetime(1970, 1, 1, 1, tzinfo=zone)]
    rows = [first | {"t": times[0]}, second | {"t": times[1]}, third | {"t": times[0]}]
    features = {
        "n": {"dtype": "int64", "fill": "0"},
        "d": {"dtype": "float64"},
        "b": {"dtype": "string"},
        "v": {"shape": [2], "fill": "0"},
        "s": {"encode": "one_hot"},
        "t": {"dtype": "timestamp"},
    }
    batch = convert(inputs.rows_to_table(rows, features), features, sequence={"order_by": "t"})
    assert not batch.bad and batch.files.tolist() == [0, 0, 0]
    assert list(batch.table.to_pydict().values()) == [
        [2**60 + 1, None, 4],
        [0.1, 0.5, 2.0**70],
        [b"\xff", "é".encode(), None],
        [[1, 2], [3, None], [None, None]],
        [b"1", b"true", b"x"],
        [10**6, 0, 10**6],
        [[1e6, 0], [0, 0], [1e6, 0]],
    ]


def test_arrays_in_memory_keep_their_shape():
    table = inputs.rows_to_table([{"x": np.arange(6).reshape(2, 3)}] * 2, ["x"])
    assert convert(table, {"x": {"shape": [2, 3]}}).table[0].to_pylist() == [list(range(6))] * 2
    reason = convert(table, {"x": {"shape": [3, 2]}}).bad["reason"][0].as_py()
    assert reason.startswith("has 2 x 3 values, not 3 x 2")


@pytest.mark.parametrize(
    ("dtype", "low", "high"), [("uint16", 0, 65535), ("int32", -(2**31), 2**31 - 1)]
)
def test_narrow_integers(read_cells, dtype, low, high):
    assert read_cells([low - 1, low, high, high + 1], {"dtype": dtype}).good("x") == [low, high]


@pytest.mark.parametrize("cell", ["(0.2)", "5%", "$5", "5 kg", "0.2-"])
def test_a_number_with_a_sign_is_not_called_missing(read_cells, cell):
    reason = read_cells([1, cell], {}).reason(1)
    assert "missing" not in reason and "`dtype: string`" in reason
    assert read_cells([1, cell], {"dtype": "string"})["x"] == [b"1", cell.encode()]


@pytest.mark.parametrize("cell", ["unknown", "#DIV/0!"])
def test_the_advice_on_a_word_for_missing_works(read_cells, cell):
    assert "`input.missing_values` and set `fill`" in read_cells([1, cell], {}).reason(1)
    assert read_cells([1, cell], {"fill": "0"}, missing_values=cell).good("x") == [1, None]


def test_lists_of_tokens_in_cells(read_cells):
    cells = {
        "['x', 'y']": "x|y",
        "['y']": "y",
        """[""it's"", 'a, b']""": "it's|a, b",
        r"""[""\u00e9\ud83d\ude00"", ""\\""]""": "é😀|\\",
        "['x' 'y']": "x|y",
        "[1, 22]": "1|22",
        "[ 1 22]": "1|22",
        "[]": "",
        "[CLS]|x|[SEP]": "[CLS]|x|[SEP]",
    }
    result = read_cells(cells, {"encode": "multi_hot", "separator": "|"})
    assert result.good("x") == [text.encode() for text in cells.values()]
    assert "`separator`" in read_cells(["['a,b', 'c']"], {"encode": "multi_hot"}).reason(0)
    assert read_cells(["[deleted]", "a"], {"encode": "multi_hot"})["x"] == [b"[deleted]", b"a"]


@pytest.mark.parametrize("cell", [" Zürich", "Zu\u0308rich", "New\xa0York"])
def test_categories_that_only_look_alike_draw_a_warning(read_cells, cell):
    (warning,) = read_cells(["Zürich", cell], {"encode": "one_hot"}).warnings
    assert "features.x" in warning and repr(cell) in warning
    assert not read_cells(["Zürich", "New York", " "], {"encode": "one_hot"}).warnings


@pytest.mark.parametrize(
    ("value", "types", "text"),
    [
        (12345678901, [pa.int64(), pa.float64(), pa.decimal128(22, 2)], "12345678901"),
        (86_400, [pa.timestamp(unit) for unit in ("ms", "us", "ns")] + [pa.date32()], "1970-01-02"),
        (86_410, [pa.timestamp(unit) for unit in ("ms", "ns")], "1970-01-02 00:00:10"),
    ],
)
def test_a_key_has_one_spelling_in_any_type(read, tmp_path, value, types, text):
    column = pa.array([value], pa.timestamp("s") if pa.types.is_temporal(types[0]) else None)
    for number, kind in enumerate(types):
        pq.write_table(pa.table({"id": column.cast(kind)}), tmp_path / f"{number}.parquet")
    assert read(tmp_path, {"id": {"encode": "index"}})["id"] == [text.encode()] * len(types)
