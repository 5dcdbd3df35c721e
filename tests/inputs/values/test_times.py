import datetime
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from beam_jobs.errors import JobError

TIME = {"dtype": "timestamp"}


def micros(*fields):
    return (datetime.datetime(*fields) - datetime.datetime(1970, 1, 1)) // datetime.timedelta(
        0, 0, 1
    )


DAY, MINUTE = micros(2020, 2, 14), micros(2020, 2, 14, 15, 4)
SPELLINGS = {
    **dict.fromkeys(["2020-02-14", "2020/2/14", "20200214", "14.02.2020", "2/14/20"], DAY),
    **dict.fromkeys(["Feb 14 2020", "14-FEB-20", "Friday, February 14th, 2020", "14Feb2020"], DAY),
    **dict.fromkeys(
        ["2020-02-14T15:04Z", "2020-02-14 16:34:00+01:30", "2/14/2020 3:04 PM"], MINUTE
    ),
    **dict.fromkeys(["Fri, 14 Feb 2020 10:04:00 -0500", "2020-02-14 15:04:00 UTC"], MINUTE),
    **dict.fromkeys(["Fri Feb 14 07:04:00 PST 2020", "20200214T150400Z"], MINUTE),
    "2020-02-14T15:04:00.123456789": MINUTE + 123456,
    "14/2/2020 12:00 am": DAY,
    "2020-02": micros(2020, 2, 1),
    **dict.fromkeys(["2024-W09", "2024 W09", "2024W09", "2024-W09-1"], micros(2024, 2, 26)),
    **dict.fromkeys(["2024-Q2", "2024 Q2", "2024Q2", "Q2 2024"], micros(2024, 4, 1)),
    **dict.fromkeys(["Sept. 1, 2020 0:00 a.m.", "2020-09-01 02:00 GMT+2"], micros(2020, 9, 1)),
    "2020-02-14 15:04 PM": MINUTE,
    "2020-02-14T15:04:00.1234567891": MINUTE + 123456,
    "1969-12-31 23:59:59.5": -500_000,
}


@pytest.mark.parametrize("text", SPELLINGS)
def test_spellings(read_cells, text):
    assert read_cells([text], TIME).good("x") == [SPELLINGS[text]]


@pytest.mark.parametrize(
    "text", ["2020-02-30", "2021-02-29T00:00:00", "Feb 30 2020", "2020-13-01", "2020-01-01 24:30"]
)
def test_times_that_do_not_exist_are_bad(read_cells, text):
    assert read_cells(["2020-02-14", text], TIME).good("x") == [DAY]


def test_a_given_format_is_strict(read_cells):
    result = read_cells(["14/02/2020", "30/02/2020", "2020-02-14"], TIME | {"format": "%d/%m/%Y"})
    assert result.good("x") == [DAY]
    with pytest.raises(JobError, match="%M the minute"):
        read_cells(["2020"], TIME | {"format": "%Y-%m-%d %H:%m"})


def test_only_a_leap_year_has_day_366(read_cells):
    result = read_cells(["2020-366", "2021-366", "2021-365"], TIME | {"format": "%Y-%j"})
    assert result.good("x") == [micros(2020, 12, 31), micros(2021, 12, 31)]


@settings(max_examples=60)
@given(
    st.lists(st.datetimes(datetime.datetime(1000, 1, 1)), min_size=1, max_size=5),
    st.sampled_from(["%d/%m/%Y %H:%M:%S.%f", "%y%m%d", "%A %d %B %Y %I%p", "%Y年%j", "%H:%M +0"]),
)
def test_formats_agree_with_strptime(read, tmp_path_factory, moments, spelling):
    path = tmp_path_factory.getbasetemp() / "times.csv"
    cells = [moment.strftime(spelling) for moment in moments]
    path.write_text("x\n" + "\n".join(cells), encoding="utf-8")
    parsed = [datetime.datetime.strptime(cell, spelling) for cell in cells]
    expected = [micros(*moment.timetuple()[:6], moment.microsecond) for moment in parsed]
    assert read(path, {"x": TIME | {"format": spelling}}, first_year=1969).good("x") == expected


def test_dates_order_as_times(read_cells):
    result = read_cells(["Feb 1 2000", "Apr 1 2000"], None)
    assert result["order/0"] == [[micros(2000, 2, 1), 0], [micros(2000, 4, 1), 0]]
    assert result.source.columns[-1].dtype == "time"


def test_nanoseconds_order_too(read_cells):
    earlier, later = read_cells([f"2020-02-14 00:00:00.00000000{n}" for n in (1, 2)], None)[
        "order/0"
    ]
    assert earlier < later


@pytest.mark.parametrize("cells", [["03/04/2020", "05/05/2020"], ["20-03-14", "20-03-15"]])
def test_a_doubtful_order_is_asked_for(read_cells, cells):
    with pytest.raises(JobError, match="`format`"):
        read_cells(cells, None)


@pytest.mark.parametrize(("last", "month", "day"), [("13/04/2020", 4, 3), ("04/13/2020", 3, 4)])
def test_a_row_of_a_later_file_settles_the_order(read, write, last, month, day):
    paths = [write("x\n" + "03/04/2020\n" * 60_000, "a.csv"), write(f"x\n{last}\n", "b.csv")]
    result = read(paths, {"x": TIME})
    assert set(result["x"]) == {micros(2020, month, day), micros(2020, 4, 13)}


def test_a_date_in_the_other_order_is_bad(read_cells):
    result = read_cells(["14/02/2020", "15/02/2020", "02/16/2020"], TIME)
    assert list(result.bad) == [2] and "day first" in result.reason(2)
    assert result.source.detected["time_formats"] == {"x": "%d/%m/%Y"}


def test_counts_since_1970(read_cells):
    result = read_cells(["1700000000.1", "1700000001"], TIME)
    assert result["x"] == [1700000000100000, 1700000001000000]
    assert result.source.detected["time_formats"] == {"x": "s since 1970"}
    assert read_cells([DAY + 1], TIME)["x"] == [DAY + 1]
    assert read_cells([DAY * 1000 + 1999], TIME)["x"] == [DAY + 1]
    assert read_cells([5, -1.5, "1e18"], TIME | {"format": "ms"}).good("x") == [5000, -1500]
    with pytest.raises(JobError, match="s, ms, us or ns"):
        read_cells([5], TIME)


def test_a_later_file_in_another_unit_is_bad(read, write):
    later = write(f"x\n{DAY}\n{DAY // 10**6}\n0\n", "b.csv")
    paths = [write(f"x\n{DAY // 1000}\n", "a.csv"), later]
    result = read(paths, {"x": TIME})
    assert result.good("x") == [DAY, 0]
    assert "counts us since 1970" in result.reason(1) and "counts s since" in result.reason(2)


@pytest.mark.parametrize("given", [{}, {"format": "%d-%b-%y"}])
def test_an_open_century_needs_its_key(read_cells, given):
    cells = ["15-Jan-65", "29-Feb-68", "14-Jan-70", "14-Jan-20"]
    if given:
        assert "input.first_year" in read_cells(cells, TIME | given).reason(0)
    else:
        with pytest.raises(JobError, match="input.first_year"):
            read_cells(cells, TIME)
    dates = [(1965, 1, 15), (1968, 2, 29), (1970, 1, 14), (2020, 1, 14)]
    assert read_cells(cells, TIME | given, first_year=1950).good("x") == [micros(*d) for d in dates]
    assert read_cells(cells, TIME | given, first_year=2000)["x"][2] == micros(2070, 1, 14)


def test_a_century_without_that_leap_day_is_bad(read_cells):
    result = read_cells(["28-Feb-00", "29-Feb-00"], TIME, first_year=1900)
    assert result.good("x") == [micros(1900, 2, 28)]


@pytest.mark.parametrize(
    ("spelling", "text", "moment"),
    [
        ("%d/%m/%Y", "31/12/9999", micros(9999, 12, 31)),
        ("%G-W%V-%u", "2020-W07-5", DAY),
        ("%G-W%V", "2025-W01", micros(2024, 12, 30)),
        ("%Y-W%W", "2025-W01", micros(2025, 1, 6)),
        ("%Y-W%W", "2025-W00", micros(2025, 1, 1)),
        ("%Y-%U", "2025-01", micros(2025, 1, 5)),
        ("%Y%m%d%H", "2020021324", DAY),
        ("%FT%R+01:00", "2020-02-14T16:04+01:00", MINUTE),
        ("%F %R %p", "2020-02-14 3:04 PM", MINUTE),
        ("%c %Z", "Fri Feb 14 16:04:00 2020 CET", MINUTE),
    ],
)
def test_given_formats(read_cells, spelling, text, moment):
    assert read_cells([text], TIME | {"format": spelling}).good("x") == [moment]


@pytest.mark.parametrize("given", [{}, {"format": "%Y-%m-%d %H:%M"}])
def test_hour_24_is_the_next_midnight(read_cells, given):
    cells = ["2020-02-13 24:00", "2020-02-14 15:04", "2020-02-13 24:01", "2020-02-13 00:24"]
    assert read_cells(cells, TIME | given).good("x") == [DAY, MINUTE, micros(2020, 2, 13, 0, 24)]


def test_a_time_of_day_orders_beside_a_date(read, write):
    path = write("Date,Time,v\n13/03/2020,9:30,0\n13/03/2020,1:00:05 PM,1\n13/03/2020,x,2\n")
    result = read(path, ["v"], sequence={"order_by": ["Date", "Time"]})
    assert result.good("order/1") == [[34_200e6, 0], [46_805e6, 0]]
    assert result.reason(2) == "is not a time of day"
    with pytest.raises(JobError, match="'%H:%M'"):
        read(path, {"Time": TIME})
    assert read(path, {"Time": TIME | {"format": "%H:%M"}})["Time"][0] == micros(1900, 1, 1, 9, 30)


@pytest.mark.parametrize(
    "text", ["now", "today", "May", "12:30", "2020.5", "1 2", "x\ny", "202002141504 15:04"]
)
def test_words_are_no_times(read_cells, text):
    for feature in (TIME, TIME | {"format": "%Y-%m-%d"}):
        assert list(read_cells(["2020-02-14", "2020-02-15", text], feature).bad) == [2]


@pytest.mark.parametrize("text", SPELLINGS)
def test_the_reported_format_reads_the_same(read_cells, text):
    spelling = read_cells([text], TIME).source.detected["time_formats"]["x"]
    assert read_cells([text], TIME | {"format": spelling}).good("x") == [SPELLINGS[text]]


def test_the_formats_that_a_question_offers_work(read_cells):
    with pytest.raises(JobError) as error:
        read_cells(["03.04.2020 10:30"], TIME)
    offered = re.findall(r"'(%.*?)'", str(error.value))
    times = [read_cells(["03.04.2020 10:30"], TIME | {"format": one})["x"][0] for one in offered]
    assert times == [micros(2020, 4, 3, 10, 30), micros(2020, 3, 4, 10, 30)]


@pytest.mark.parametrize(
    "spelling", ["%W", "%Y-W%V", "%G", "%Y-%m %a", "%F %I:%M", "%F %p", "%Y%Q"]
)
def test_a_format_is_never_partly_ignored(read_cells, spelling):
    with pytest.raises(JobError, match="features.x: format"):
        read_cells(["2020"], TIME | {"format": spelling})


@pytest.mark.parametrize("spelling", ["%G-W%V", "%Y-W%W", None])
def test_only_some_years_have_week_53(read_cells, spelling):
    result = read_cells(["2021-W52", "2021-W53"], TIME | {"format": spelling})
    assert result.good("x") == [micros(2021, 12, 27)]


@pytest.mark.parametrize("spelling", ["%Y%m%d%H", "%y%m%d%H%M", "%y%m%d%H%M%S", "%Y%j%H"])
def test_a_time_spelled_in_digits_is_no_count_from_1970(read_cells, spelling):
    cells = [datetime.datetime(2024, 2, 14, hour).strftime(spelling) for hour in range(24)]
    with pytest.raises(JobError, match="`format`") as error:
        read_cells(cells, TIME)
    result = read_cells(cells, TIME | {"format": error.value.guess})
    assert result["x"] == [micros(2024, 2, 14, hour) for hour in range(24)]


def test_dates_in_digits_are_ordered_and_stepped_as_days(read, write):
    path = write("day,month,y\n20240131,202412,1\n20240201,202501,2\n")
    result = read(path, ["y"], sequence={"order_by": "day", "every": "1d"})
    assert result["order/0"] == [[micros(2024, 1, 31), 0], [micros(2024, 2, 1), 0]]
    for name, step in [("day", 1), ("month", 1), ("month", "1mo")]:
        with pytest.raises(JobError, match="format: '%Y%m.*dtype: int64"):
            read(path, ["y"], sequence={"order_by": name, "every": step})
    months = {"month": TIME | {"format": "%Y%m"}}
    result = read(path, months, sequence={"order_by": "month", "every": "1mo"})
    assert result["order/0"][1] == [micros(2025, 1, 1), 0]
    numbers = {"order_by": {"column": "day", "dtype": "int64"}, "every": 1}
    assert read(path, ["y"], sequence=numbers)["order/0"][0] == [20240131, 0]
