import bz2
import csv
import gzip
import io
import json
import lzma
import random

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from beam_jobs import limits
from beam_jobs.errors import DataError, JobError
from beam_jobs.inputs.formats.csv.untidy import Quotes

TEXT = {"dtype": "string"}
FEATURES = {"city": TEXT, "mean temp": {}, "n": {"dtype": "int64"}}
CLEAN = "city,mean temp,n\nZürich,1.5,1\nSão Paulo,-20.25,2000\n"
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")

SPELLINGS = {
    "clean": CLEAN,
    "no last line end": CLEAN.rstrip(),
    "bom": CLEAN.encode("utf-8-sig"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "cr cr lf": CLEAN.replace("\n", "\r\r\n"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-be"),
    "utf-32": CLEAN.encode("utf-32"),
    "pipes": CLEAN.replace(",", "|"),
    "decimal commas": SEMICOLONS,
    "thousands points": SEMICOLONS.replace("2000", "2.000"),
    "thousands commas": CLEAN.replace("2000", '"2,000"'),
    "quoted decimal commas": CLEAN.replace("1.5", '"1,5"').replace("-20.25", '"-20,25"'),
    "sep line": "sep=;\n" + SEMICOLONS,
    "title": "Weather, by city\n\n" + CLEAN,
    "title with a quote": '12" of rain\n' + CLEAN,
    "padded title": "Weather,,\nSource:,NOAA,\n,,\n" + CLEAN,
    "title over semicolons": "Weather, by city, 2020\n" + SEMICOLONS,
    "comments": "# city, temp, n\n# more\n" + CLEAN,
    "blank rows": "\n" + CLEAN.replace("\n", '\n\n,,\n  \n"", ,""\n,\n'),
    "header case": CLEAN.replace("city,mean temp,n", " City ,MEAN_TEMP,N"),
    "padding": CLEAN.replace(",", ", "),
    "padding and quotes": 'n, "city", "mean temp"\n1, "Zürich", 1.5\n2000, "São Paulo", -20.25\n',
    "trailing delimiters": CLEAN.replace("\n", ",,\n"),
    "trailing delimiter below the header": CLEAN.replace("1\n", "1,\n").replace("0\n", "0,\n"),
    "trailing delimiter in the header": CLEAN.replace("n\n", "n,\n"),
    "index column": ",city,mean temp,n\n0,Zürich,1.5,1\n1,São Paulo,-20.25,2000\n",
    "end-of-file mark": CLEAN + "\x1a",
    "gzip": gzip.compress(CLEAN.encode()),
    "two gzip members": gzip.compress(CLEAN[:20].encode()) + gzip.compress(CLEAN[20:].encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
}


def rows_of(result):
    assert not result.bad
    return [tuple(row.values()) for row in result.table.to_pylist()]


EXPECTED = [("Zürich".encode(), 1.5, 1), ("São Paulo".encode(), -20.25, 2000)]


@pytest.mark.parametrize("name", SPELLINGS)
@pytest.mark.parametrize("task_bytes", [None, 7])
def test_every_spelling_reads_as_the_clean_file(read, write, name, task_bytes):
    assert rows_of(read(write(SPELLINGS[name]), FEATURES, task_bytes=task_bytes)) == EXPECTED


def test_each_file_may_have_its_own_spelling(read, write, tmp_path):
    reordered = "n,city,mean temp\n1,Zürich,1.5\n2000,São Paulo,-20.25\n"
    contents = [twice for content in [*SPELLINGS.values(), reordered] for twice in [content] * 2]
    for number, content in enumerate(contents):
        write(content, f"{number}.csv")
    result = read(tmp_path, FEATURES)
    assert rows_of(result) == EXPECTED * len(contents)
    assert result.files == [number for number in range(len(contents)) for _ in range(2)]


def test_small_files_keep_their_rows_and_lines(read, write, tmp_path):
    for number, body in enumerate(['1,"a\nb"\n', "", "2,c\n3,d", "4,e\n"]):
        write("n,t\n" + body, f"{number}.csv")
    result = read(tmp_path, ["n"])
    assert (result["n"], result.files) == ([1, 2, 3, 4], [0, 2, 2, 3])
    write("n,t\n\n5\n", "4.csv")
    result = read(tmp_path, ["n"])
    assert result.files == [0, 2, 2, 3, 4]
    assert result.reason(4) == "line 3 has 1 field, not 2"


def test_what_was_detected_is_reported(read, write):
    source = read(write(("Weather\n\n" + SEMICOLONS).encode("utf-16")), FEATURES).source
    assert source.detected == {
        "format": "csv",
        "delimiter": ";",
        "decimal": ",",
        "encoding": "utf-16",
        "skip_rows": 2,
        "header": True,
    }


def test_overrides(read, write):
    path = write("a:b\n1:2\nимя:x\nЮг:1,500\n-:-999,0\n".encode("cp1251"))
    options = {"delimiter": ":", "decimal": ",", "skip_rows": 2, "missing_values": ["-", "-999"]}
    result = read(path, {"имя": TEXT, "x": {"fill": "0"}}, encoding="cp1251", **options)
    assert rows_of(result) == [("Юг".encode(), 1.5), (None, None)]


def test_files_without_a_header(read, write):
    path = write("1,2,3\n4,5,6\n")
    span = {"x": {"from": {"first": "c1", "last": "c2"}}}
    assert read(path, span, header=False)["x"] == [[2, 3], [5, 6]]
    assert read(path, ["b"], columns=["a", "b", "c"])["b"] == [2, 5]
    assert read(path, ["b"], columns=["a", "b", "c"], header=True)["b"] == [5]
    assert read(write("a,b\n1,2\n", "named.csv"), ["b"], columns=["a", "b"])["b"] == [2]
    with pytest.raises(JobError, match="header: false"):
        read(path, ["c1"])
    with pytest.raises(JobError, match="names 2 columns.*has 3 fields"):
        read(path, ["a"], columns=["a", "b"])


def test_a_value_that_equals_a_wanted_name_is_no_header(read, write):
    with pytest.raises(JobError, match="no column 'sun'"):
        read(write("day,weather\nmon,rain\ntue,sun\nwed,fog\n"), {"sun": TEXT})


def test_a_wrong_name_gets_the_nearest(read, write):
    with pytest.raises(JobError, match="features.cty: .*Did you mean 'city'"):
        read(write(CLEAN), ["cty"])


def test_a_later_file_without_the_column(read, write):
    with pytest.raises(DataError, match="b.csv has no column 'x'"):
        read([write("x,y\n1,2\n", "a.csv"), write("z,y\n1,2\n", "b.csv")], ["x"])


def test_codes_stay_as_typed(read_cells):
    cells = ["042", "42", "4e2", "NA", " k", "null"]
    assert read_cells([*cells, ""], {"encode": "one_hot"})["x"] == [*map(str.encode, cells), None]


@pytest.mark.parametrize("task_bytes", [None, 1, 3])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_in_one_column_an_empty_line_between_values_is_missing(read, write, task_bytes, end):
    path = write("x\n\n1\n\n\n2\n3\n\n\n".replace("\n", end))
    assert read(path, {"x": {"fill": "0"}}, task_bytes=task_bytes)["x"] == [
        None,
        1,
        None,
        None,
        2,
        3,
    ]


def test_one_column_with_marks_inside(read, write):
    assert read(write("x\n1,5\n2\n3,25\n"), ["x"])["x"] == [1.5, 2, 3.25]
    assert read(write("x\n1\n2,3\n4\n"), ["x"]).good("x") == [1, 4]
    assert read(write("x\na|b\nc|d\n"), {"x": TEXT})["x"] == [b"a|b", b"c|d"]


@pytest.mark.parametrize("task_bytes", [None, 5])
def test_ragged_rows_are_bad_in_place(read, write, task_bytes):
    path = write('Title\na,b\n1,"x\ny"\n2\n\n3,z\n4,z,z\na,b\n5,z\n')
    result = read(path, ["a"], task_bytes=task_bytes)
    assert result.good("a") == [1, 3, 5]
    assert result.bad[1] == {"column": None, "value": "", "reason": "line 5 has 1 field, not 2"}
    assert result.reason(3).startswith("line 8 has 3 fields, not 2")
    assert result.reason(4) == "line 9 repeats the header"


def test_a_row_is_blank_only_if_its_unused_cells_are_too(read, write):
    assert read(write("a,b\n1,x\n,y\n,\n"), {"a": {"fill": "0"}})["a"] == [1, None]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("\na,b\n", "data.csv, line 2: there is a header, but no rows"),
        ("", "no rows in .*data.csv"),
        ("a,b,a\n1,2,3\n", "data.csv, line 1: the header has the column 'a' twice"),
        ('a,b\n1,x\n2,"cut\n3,y\n', "data.csv, line 3: a quote opens"),
        ('a,b\n1,"open\n2,y\n3,"z"\n', "data.csv, line 2: a quote opens"),
        ('a,b\n1,"say \\"hi\\""\n', "data.csv, line 2: .*not doubled"),
        (gzip.compress(b"a,b\n" + b"1,2\n" * 99)[:-6], "data.csv: the gzip data is cut.*line 101"),
        ("a,b\n1,2\n".encode("utf-16")[:-1], "not utf-16 text"),
        (bytes(range(9)) * 9, "is not text"),
        (b"\xd0\xcf\x11\xe0", "Excel workbook"),
    ],
)
def test_broken_files(read, write, content, message):
    with pytest.raises(DataError, match=message):
        read(write(content), ["a"])


@pytest.mark.parametrize("content", ["a;b\n1,234;x\n", "a;b\n1.234;x\n", 'a,b\n"1,234",x\n'])
def test_a_doubtful_decimal_mark_is_asked_for(read, write, content):
    with pytest.raises(JobError, match="input.decimal"):
        read(write(content), ["a"])
    values = {read(write(content), ["a"], decimal=mark)["a"][0] for mark in ".,"}
    assert sorted(values) == pytest.approx([1.234, 1234])


@pytest.mark.parametrize(
    ("delimiter", "first", "later"),
    [
        (";", "1", {"1.000": None, "1,000": None, "1,5": 1.5, "0.125": 0.125}),
        (",", "1", {"1.000": 1, "1,000": None, "1,5": None, "1,000.5": 1000.5}),
        (",", "0.5", {"1.000": 1, "1,000": 1000, "1,5": None}),
    ],
)
def test_marks_that_appear_after_the_sample(read, write, delimiter, first, later):
    lines = ["a b", *[f"{first} {'x' * 99}"] * 3000, *(f'"{text}" x' for text in later)]
    result = read(write("\n".join(lines).replace(" ", delimiter)), ["a"])
    values = [None if row in result.bad else value for row, value in enumerate(result["a"])]
    assert values[3000:] == list(later.values())


def test_delimiters_that_only_the_cells_show(read, write):
    assert read(write("a b\n1 2.5\n"), ["b"])["b"] == [2.5]
    assert read(write("x|y,1,2\nz|w,3,4\n"), ["c1"], header=False)["c1"] == [1, 3]
    assert read(write("1,5;2\n3,5;4\n"), ["c0"], header=False)["c0"] == [1.5, 3.5]
    assert read(write("Doe, J\t2\nRoe, R\t4\n"), ["c1"], header=False)["c1"] == [2, 4]


def test_a_header_only_file_among_others_draws_a_warning(read, write):
    result = read([write("x,y\n1,2\n", "a.csv"), write("x,y\n", "b.csv")], ["x"])
    assert result["x"] == [1]
    assert "b.csv, line 1: there is a header, but no rows" in result.warnings.pop()


def test_a_doubtful_delimiter_is_asked_for(read, write):
    with pytest.raises(JobError, match="input.delimiter"):
        read(write("a|b;c\nd|e;f\n"), {"c0": TEXT}, header=False)


def test_a_row_that_contradicts_the_sample_is_bad(read, write):
    result = read(
        write(b"a;b\n" + b"1,5;xxxxxxxxxxxxxxxx\n" * 220_000 + b"2.5;x\n1;\xe9\n"),
        {"a": {}, "b": TEXT},
        encoding="utf-8",
    )
    assert list(result.bad) == [220_000, 220_001]
    assert "input.decimal" in result.reason(220_000)
    assert "input.encoding" in result.reason(220_001)


def test_quoted_newlines_across_tasks(read, write):
    notes = [f'{n},"x"\n{n},y\r\n' * (n % 5) + "." for n in range(300)]
    text = io.StringIO()
    csv.writer(text).writerows([("n", "note"), *enumerate(notes)])
    result = read(write(text.getvalue()), {"n": {}, "note": TEXT}, task_bytes=200)
    assert len(result.tasks) > 20
    assert rows_of(result) == [(n, note.encode()) for n, note in enumerate(notes)]


@pytest.mark.parametrize("seed", range(8))
def test_a_file_is_cut_at_any_offset_whatever_its_quotes(read, write, seed):
    chance = random.Random(seed)
    pieces = chance.sample(["\n", ",", '"', "a", "1,b\n", " "], 4)
    notes = ["".join(chance.choices(pieces, k=chance.randint(1, 4))) for _ in range(25)]
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([("n", "note"), *enumerate(notes)])
    options = {"quoting": True, "task_bytes": chance.randint(3, 30)}
    result = read(write(text.getvalue()), {"n": {}, "note": TEXT}, **options)
    assert rows_of(result) == [(n, note.encode()) for n, note in enumerate(notes)]


def test_a_cut_inside_a_long_field_is_noticed(read, write):
    path = write("n,t\n" + "1,plain\n" * 40_000 + '2,"' + "3,inside\n" * 400_000 + '"\n')
    with pytest.raises(DataError, match="line 40,002: a quote opens.*`input.quoting: true`"):
        read(path, ["n"], task_bytes=2 * limits.MIB)
    assert read(path, ["n"], task_bytes=2 * limits.MIB, quoting=True)["n"] == [1] * 40_000 + [2]


@settings(max_examples=500)
@given(st.text('a,"\n\r ', max_size=30))
def test_rows_end_where_the_csv_module_ends_them(text):
    offsets = Quotes(text.encode(), ",").row_offsets()
    pieces = [text[start:stop] for start, stop in zip(offsets, offsets[1:], strict=False)]
    rows = [list(csv.reader(io.StringIO(piece, newline=""))) for piece in pieces]
    assert rows == [[row] for row in csv.reader(io.StringIO(text, newline=""))]


@pytest.mark.parametrize("ending", ["\n2,y\n", ""])
def test_the_limit_on_a_row(read, write, ending):
    assert len(read(write("a,b\n1," + "x" * (3 << 20) + ending), {"b": TEXT})["b"][0]) == 3 << 20
    with pytest.raises(DataError, match="line 3: the row is longer than the limit of 16 MiB"):
        read(write("a,b\n0,x\n1," + "x" * limits.FIELD_BYTES + ending), ["a"])


def test_fuzzed_files_end_in_a_result_or_a_clean_error(read, write):
    chance = random.Random(0)
    seeds = [s.encode() if isinstance(s, str) else s for s in SPELLINGS.values()]
    pieces = [
        b'"',
        b",",
        b";",
        b"\t",
        b"\n",
        b"\r",
        b"\0",
        b"\xff",
        b" ",
        b"#",
        b"\xef\xbb\xbf",
        b"",
    ]
    outcomes = set()
    for _ in range(300):
        data = bytearray(chance.choice(seeds))
        for _ in range(chance.randint(1, 5)):
            at = chance.randrange(len(data) + 1)
            data[at : at + chance.choice([0, 0, 1, 9])] = chance.choice(pieces)
        try:
            whole = read(write(bytes(data)), FEATURES)
        except (JobError, DataError) as error:
            outcomes.add(JobError if isinstance(error, JobError) else DataError)
            continue
        cut = read(write(bytes(data)), FEATURES, task_bytes=17)
        assert (cut.good("city"), list(cut.bad)) == (whole.good("city"), list(whole.bad))
        outcomes.add(None)
    assert outcomes == {None, JobError, DataError}


def test_csv_spectrum(read, shared_data):
    paths = sorted((shared_data / "csv-spectrum").glob("*.csv"))
    assert len(paths) == 11
    for path in paths:
        expected = json.loads(path.with_suffix(".json").read_text())
        result = read(path, dict.fromkeys(expected[0], TEXT))
        assert rows_of(result) == [tuple(v.encode() or None for v in r.values()) for r in expected]


def test_real_files_equal_the_csv_module(read, shared_data):
    for name in ["penguins_raw", "weather_two_cities_daily", "nyc_airport_weather_hourly"]:
        with open(shared_data / f"{name}.csv", newline="") as file:
            header, *rows = csv.reader(file)
        result = read(shared_data / f"{name}.csv", dict.fromkeys(header, TEXT), task_bytes=50_000)
        assert rows_of(result) == [tuple(cell.encode() or None for cell in row) for row in rows]
