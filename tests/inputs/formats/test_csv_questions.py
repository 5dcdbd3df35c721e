"""Files with two readings: the job stops, and the key that it names settles the matter."""

import io
import zlib

import pytest

from beam_jobs import inputs
from beam_jobs.config import read_job
from beam_jobs.errors import DataError, JobError
from beam_jobs.inputs.formats import streams
from beam_jobs.storage import StoreError

TEXT = {"dtype": "string"}


def test_only_the_jobs_number_columns_show_the_decimal_mark(read, write):
    assert read(write("ip,x\n192.168.100.100,1.125\n"), ["x"])["x"] == [1.125]
    path = write("version;x\n2.1;1,125\n")
    with pytest.raises(JobError, match="input.decimal"):
        read(path, {"x": {}, "version": TEXT})
    assert read(path, ["x"], decimal=",")["x"] == [1.125]


@pytest.mark.parametrize("above", ["5,6\n7,8\n", "5,6\n", "5\n", "5,6,7\n", "Title\n5,\n"])
def test_data_above_a_header_is_never_skipped(read, write, above):
    later = write(above + "x,y\n9,10\n", "b.csv")
    lines = above.count("\n")
    message = f"b.csv, line {1 + above.count('T')}, looks like data.*`input.skip_rows: {lines}`"
    with pytest.raises(DataError, match=message):
        read([write("x,y\n1,2\n", "a.csv"), later], ["x", "y"])
    assert read(later, ["x", "y"], skip_rows=lines)["x"] == [9]


def test_rows_above_a_wider_header_stay(read, write):
    result = read(write("x,y\na,1\nb,2\nx,y,z\n" + "c,3,0\n" * 9), {"x": TEXT, "y": {}})
    assert result.good("y") == [1, 2]
    assert result.reason(2).startswith("line 4 has 3 fields, not 2")


@pytest.mark.parametrize(
    "title", ["y\n", "# x, y\n", "Exported,2020-01-31\nRows,1\n", "Air,,Sea\n"]
)
def test_titles_that_resemble_the_table(read, write, title):
    assert read(write(title + "day,y,z\n2020-01-01,2,3\n"), ["y"])["y"] == [2]


SKY = {"city": TEXT, "sky": TEXT, "n": {"fill": "0"}}


@pytest.mark.parametrize(
    "above",
    [
        "Oslo,042,",
        '"two\nlines",,',
        "Report\nOslo,sun,",
        "Oslo,,",
        "Oslo,NA,-",
        "Oslo,rain",
        "Oslo,,x",
    ],
)
def test_a_title_that_could_be_a_row_stops_the_job(read, write, above):
    path = write(above + "\ncity,sky,n\nRome,rain,1\n")
    with pytest.raises(DataError, match="looks like data.*`input.skip_rows") as error:
        read(path, SKY)
    assert read(path, SKY, skip_rows=error.value.guess)["n"] == [1]


@pytest.mark.parametrize(
    "above", ["Weather report,,", "Weather, by city, day", "# a,b,c", "Source:,NOAA", "Rome"]
)
def test_a_plain_title_is_skipped(read, write, above):
    assert read(write(above + "\ncity,sky,n\nRome,rain,1\n"), SKY)["n"] == [1]


def test_one_word_is_a_title_where_the_job_could_not_use_it_as_a_row(read, write):
    assert read(write("Report,,\ncity,sky,n\nRome,rain,1\n"), ["n"])["n"] == [1]


@pytest.mark.parametrize("above", [",b,,\n", ',,"two\nlines",\n'])
def test_words_that_begin_further_in_than_the_table_are_no_title(read, write, above):
    with pytest.raises(DataError, match="line 1, looks like data"):
        read(write(above + "x,t,code,y\n1,a,042,2\n"), ["x", "y"])
    assert read(write(",Weather,,\n,t,x,y\n,a,1,2\n"), ["x"])["x"] == [1]


def test_missing_values_at_the_start_of_one_column(read, write):
    result = read(write('""\n""\n3\n""\n5\n'), {"c0": {"fill": "0"}}, header=False)
    assert result["c0"] == [None, None, 3, None, 5]


def test_one_column_keeps_its_commas(read, write):
    assert read(write("name\nDoe, J\nRoe, R\n"), {"name": TEXT})["name"] == [b"Doe, J", b"Roe, R"]


@pytest.mark.parametrize("last", ['a 12" record', 'a 12"'])
@pytest.mark.parametrize("mark", ",\t")
def test_stray_quotes_merge_no_rows(read, write, mark, last):
    cells = ['"Best of', "plain", last, "end"]
    path = write(f"x{mark}t\n" + "".join(f"{n}{mark}{cell}\n" for n, cell in enumerate(cells)))
    with pytest.raises(DataError, match="line 2: a quote opens.*`input.quoting: false`"):
        read(path, ["x"])
    result = read(path, {"t": TEXT}, quoting=False, task_bytes=9)
    assert result.good("t") == [cell.encode() for cell in cells]


def test_a_value_may_look_like_rows_if_the_job_says_so(read, write):
    assert read(write('x,t\n1,"a\n2,b"\n'), {"t": TEXT}, quoting=True)["t"] == [b"a\n2,b"]
    assert read(write('q,t\nhi,"a\nso, b"\n'), {"t": TEXT})["t"] == [b"a\nso, b"]


@pytest.mark.parametrize("cell", ['"Hi" she said', '""Hi'])
def test_text_after_a_closing_quote_matters_only_where_it_is_read(read, write, cell):
    path = write(f"x\tt\n1\t{cell}\n2\tb\n")
    assert read(path, ["x"]).good("x") == [1, 2]
    assert "`input.quoting: false`" in read(path, {"t": TEXT}).reason(0)
    assert read(path, {"t": TEXT}, quoting=False)["t"] == [cell.encode(), b"b"]


@pytest.mark.parametrize("task_bytes", [None, 9])
def test_runs_of_spaces(read, write, task_bytes):
    path = write('   1   7.50  a  \r\n  12  15.25  "b  c"\r\n\r\n')
    features = {"c0": {}, "c1": {}, "c2": TEXT}
    result = read(path, features, header=False, delimiter=" ", task_bytes=task_bytes)
    assert [result.good(name) for name in features] == [[1, 12], [7.5, 15.25], [b"a", b"b  c"]]
    assert read(write("a b c\n1  3\n4 5 6\n"), {"b": {"fill": "0"}})["b"] == [None, 5]


@pytest.mark.parametrize("content", ["t,v\n1,10,1.5\n2,20,2.5\n", "t\tv\na\t10\tx\nb\t20\ty\n"])
def test_unquoted_row_names_are_asked_about(read, write, content):
    with pytest.raises(DataError, match="`input.columns`") as error:
        read(write(content), ["t"])
    assert read(write(content), ["t"], header=True, columns=error.value.guess)["t"] == [10, 20]


def test_a_row_with_stray_quotes_is_no_title(read, write):
    with pytest.raises(DataError, match="line 1, looks like data"):
        read(write('"open,1,"Hi" she said\na,b,c\nx,2,y\n'), ["b"])


def test_a_header_that_is_one_name_short(read, write):
    assert read(write('"t","v"\n"1",10,1.5\n"2",20,2.5\n'), ["t"])["t"] == [10, 20]
    path = write("t,v\n1,10,5\n2,20,5\n")
    with pytest.raises(DataError, match=r"`input.header: true`.*`input.columns`, as in \[row, t"):
        read(path, ["t"])
    assert read(path, ["t"], header=True, columns=["row", "t", "v"])["t"] == [10, 20]


@pytest.mark.parametrize("units", [",degC\n", "Ticker,ZZZ\nDate,\n"])
def test_rows_of_units(read, write, units):
    path, rows = write(f"time,temp\n{units}2024-01-01,1.5\n"), units.count("\n") + 1
    result = read(path, {"temp": {"fill": "0"}})
    assert result.good("temp") == [1.5] and f"`input.header_rows: {rows}`" in result.reason(0)
    assert read(path, ["temp"], header_rows=rows)["temp"] == [1.5]
    with pytest.raises(DataError, match="looks like data, but `input.header_rows`"):
        read(path, ["temp"], header_rows=rows + 1)


def test_a_total_row(read, write, tmp_path):
    write("k,x\na,1\n", "a.csv")
    write("k,x\nb,2\nc,3\nTotal,5\n,\n", "b.csv")
    write("k,x\nTotal,6\nTotal,7\n", "c.csv")
    assert "`input.total_row`" in read(tmp_path, ["x"]).reason(3)
    assert read(tmp_path, ["x"], total_row="skip")["x"] == [1, 2, 3, 6, 7]
    assert read(tmp_path, ["x"], total_row="keep").good("x") == [1, 2, 3, 5, 6, 7]


@pytest.mark.parametrize("lines", [1, 100_000])
@pytest.mark.parametrize(("city", "encoding"), [("Wrocław", "cp1250"), ("Москва", "cp1251")])
def test_an_encoding_that_is_no_unicode_is_asked_for(read, write, lines, city, encoding):
    content = ("city\n" + "Oslo\n" * lines + city).encode(encoding)
    paths = [write("city\nZürich\n".encode("utf-8-sig"), "a.csv"), write(content, "b.csv")]
    with pytest.raises(DataError, match=f"b.csv, line {lines + 2:,}, .*`input.encoding`"):
        read(paths, {"city": TEXT})
    cities = read(paths, {"city": TEXT}, encoding=encoding)["city"]
    assert (cities[0].decode(), cities[-1].decode()) == ("Zürich", city)


@pytest.mark.parametrize(
    ("cells", "dtype"),
    [("950 2,000", "int64"), ("950 2,000", "float32"), ("3,000 2,000", "int32")],
)
def test_thousands_are_not_read_by_the_decimal_comma_of_another_column(read, write, cells, dtype):
    path = write("x;n\n" + "".join(f"1,5;{cell}\n" for cell in cells.split()))
    features = {"x": {}, "n": {"dtype": dtype}}
    assert "`input.decimal`" in read(path, features).reason(1)
    assert read(path, features, decimal=",").good("n")[1] == 2


def test_thousands_are_not_read_by_a_decimal_point_either(read, write):
    features = {"n": {"dtype": "int64"}}
    assert "`input.decimal`" in read(write("n\n950\n2.000\n"), features).reason(1)
    assert read(write("n\n950.000\n2.000\n"), features).good("n") == [950, 2]


@pytest.mark.parametrize("level", range(10))
def test_zlib_at_any_level(read, write, level):
    assert read(write(zlib.compress(b"x\n" + b"1\n" * 9, level)), ["x"])["x"] == [1] * 9
    assert read(write("x^2,é\n1,2\n"), ["x^2"])["x^2"] == [1]


@pytest.mark.parametrize("compression", ["gzip", "bzip2", "xz", "zstd", "zlib"])
def test_a_failing_store_is_no_damaged_file(monkeypatch, compression):
    class Failing(io.BytesIO):
        def read(self, size=-1):
            raise StoreError("503")

    monkeypatch.setattr(streams, "_compression", lambda file: compression)
    monkeypatch.setattr(streams.storage, "open_file", lambda path, **_: Failing())
    with pytest.raises(StoreError):
        streams.read_head("s3://bucket/a", 512)


def test_a_range_of_steps_may_end_with_the_row(write):
    path = write('k,V1,V2,V3\r\na,1\r\n"b",2,3,"4"\r\nc\r\nd,5,6')
    span = {"first": "V1", "last": "V3"}
    given = {"input": {"path": str(path), "steps": span}, "features": {"x": {"from": span}}}
    job = read_job(given | {"output": str(path.parent / "out")})
    files = tuple(inputs.find_files(job.input))
    task = inputs.ReadTask((0, 0), "train", files, files[0].size)
    (batch,) = inputs.read_task(inputs.open_source(job, files), task)
    assert batch.table["feature/x"].to_pylist() == [1, 2, 3, 4, None, 5, 6]
    assert batch.bad["reason"].to_pylist() == ["line 4 has 1 field, not 4"]
