import json
import random

import pytest

from beam_jobs import limits
from beam_jobs.errors import DataError, JobError

TEXT = {"encode": "one_hot"}


@pytest.fixture(params=[1, 100], ids=["few lines", "many lines"])
def read_lines(request, read, write):
    """Reads `lines` below enough copies of the first that Arrow takes over, or below none."""

    def read_lines(lines, features, **options):
        lead = request.param - 1
        text = "\n".join([lines[0]] * lead + lines) + "\n"
        result = read(write(text.encode(errors="surrogateescape"), "a.jsonl"), features, **options)
        result.table = result.table[lead:]
        result.bad = {row - lead: fault for row, fault in result.bad.items()}
        result.lead = lead
        return result

    return read_lines


def lines_of(values):
    return [f'{{"x": {value}}}' for value in values]


def test_text_is_kept_exactly(read_lines):
    values = ["", " ", "k", "k ", "k\nm", "k\r", "NA", "\u2028", "\0"]
    result = read_lines([*lines_of(map(json.dumps, [*values, None])), "{}"], {"x": TEXT})
    assert result["x"] == [*map(str.encode, values), None, None]


@pytest.mark.parametrize("values", [["1.50", "1e2", "42", '"042"'], ["42", "1.0", "true"], ["7"]])
def test_numbers_read_as_text_keep_their_spelling(read_lines, values):
    assert read_lines(lines_of(values), {"x": TEXT})["x"] == [v.strip('"').encode() for v in values]


def test_a_key_inside_a_string_is_left_alone(read_lines):
    row = {"x": 1.5, "y": '{"x": 2}'}
    assert read_lines([json.dumps(row)], {"x": TEXT, "y": TEXT})["y"] == [b'{"x": 2}']


def test_integers_are_exact(read_lines):
    values = [2**60 + 1, "null", "3.0", '"4"', "NaN", 2**63, "3.5"]
    result = read_lines(lines_of(values), {"x": {"dtype": "int64", "fill": "0"}})
    assert result.good("x") == [2**60 + 1, None, 3, 4, None]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ('{"x": 2', "is not valid JSON"),
        ('{"x": 02}', "is not valid JSON"),
        ('{"x": 2} {"x": 2}', "is not valid JSON"),
        ("null", "is not a JSON object"),
        ('{"x": 2, "x": 2}', "has this key twice"),
        ('{"x": {"y": 2}}', "has an object"),
        ('{"x": 2, "y": "\udcff", "z": "éééééé"}', "is not UTF-8"),
        ('{"x": 2, "y": ' + "[" * 99_999 + "]" * 99_999 + "}", "is nested deeper than the limit"),
    ],
    ids=lambda text: ascii(text[:20]),
)
def test_a_malformed_line_is_a_bad_row_in_its_place(read_lines, line, reason):
    result = read_lines(['{"x": 1}', " ", line, '{"x": 3}'], ["x"], encoding="utf-8")
    assert (result.good("x"), list(result.bad)) == ([1, 3], [1])
    assert result.reason(1).startswith(f"line {result.lead + 3} {reason}")


def test_objects_may_not_span_lines(read_lines):
    lines = ['{"x": 1}', '{"x": 2}{"x": 2}', '{"x": 2, "y":', "{}}", '{"x": 3}']
    assert read_lines(lines, ["x"]).good("x") == [1, 3]


def test_lists(read_lines):
    values = ["[[1, 2], [3, 4]]"] * 2 + ["[[1, null], [3, 4]]", "null", "[[1, 2, 3], [4]]", "[[1]]"]
    result = read_lines(lines_of(values), {"x": {"fill": "0"}})
    assert result.source.columns[0].shape == (2, 2)
    assert result.good("x") == [[1, 2, 3, 4]] * 2 + [[1, None, 3, 4], [None] * 4]


def test_a_stray_list_among_scalars(read_lines):
    assert read_lines(lines_of([1, 2, [3, 4]]), ["x"]).good("x") == [1, 2]


def test_lists_and_scalars_stack(read_lines):
    rows = ['{"a": [1, 2], "b": 3}', '{"a": [4, 5], "b": 6}']
    assert read_lines(rows, {"x": {"from": ["b", "a"]}})["x"] == [[3, 1, 2], [6, 4, 5]]


def test_tokens(read_lines):
    values = ['["a", "b"]', "[]", "null", '"c,d"', '["e", null]', '["f,g", "h"]']
    result = read_lines(lines_of(values), {"x": {"encode": "multi_hot"}})
    assert result.good("x") == [b"a,b", b"", None, b"c,d", b"e"]
    assert "`separator`" in result.reason(5)


def test_dotted_names(read_lines):
    rows = ['{"a": {"b": {"c": 1}}}', '{"a.b.c": 2}', '{"a": {"b.c": 3}}', '{"a": null}']
    assert read_lines(rows, {"a.b.c": {"fill": "0"}})["a.b.c"] == [1, 2, 3, None]


def test_a_decimal_comma_concerns_only_strings(read_lines):
    assert read_lines(lines_of(["1.125", '"2,5"']), ["x"], decimal=",")["x"] == [1.125, 2.5]


def test_a_field_that_starts_late(read, write):
    path = write('{"n": 1}\n' * 100_000 + '{"n": 1, "é": [1, 2]}\n', "a.jsonl")
    assert read(path, {"é": {"fill": "0"}})["é"][-2:] == [[None, None], [1, 2]]
    with pytest.raises(JobError, match="Did you mean 'n'"):
        read(path, {"nn": {"fill": "0"}})


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("end", ["\r\n", "\r"])
def test_as_windows_saves_it(read, write, encoding, end):
    path = write(f'{{"x": "é"}}{end}{end}{{"x": "b"}}'.encode(encoding), "no_suffix")
    assert read(path, {"x": TEXT}, task_bytes=4)["x"] == ["é".encode(), b"b"]


def test_lines_are_counted_across_tasks(read, write):
    result = read(write('{"x": 1}\n\n' * 50 + "oops\n", "a.jsonl"), ["x"], task_bytes=64)
    assert len(result.tasks) > 3 and result.reason(50).startswith("line 101 ")


@pytest.mark.parametrize("indent", [None, 2])
def test_an_array_of_objects(read, write, indent):
    text = json.dumps([{"x": 1.5, "y": "],\n"}, 7, {"x": 2}], indent=indent)
    result = read(write(text, "a.json"), {"x": {}, "y": TEXT}, task_bytes=4)
    assert (result.good("x"), result.good("y")) == ([1.5, 2], [b"],\n", None])
    assert result.reason(1) == f"line {6 if indent else 1} is not a JSON object"
    for broken in (text[:-1], text[:-9], text + text):
        with pytest.raises(DataError, match="starts as one JSON array"):
            read(write(broken, "a.json"), ["x"])


def test_an_object_on_several_lines_is_explained(read, write):
    with pytest.raises(DataError, match="runs over several lines"):
        read(write(json.dumps({"x": 1}, indent=2), "a.json"), ["x"])


def test_a_field_in_a_list_of_objects_is_a_list(read_lines):
    rows = [
        '{"e": [{"id": 1.50, "at": {"x": 5}}, {"id": 2}]}',
        '{"e": [null, {"id": 3, "at": {"x": 6}}]}',
        '{"e": []}',
        '{"e": [{"id": 4}]}',
    ]
    result = read_lines(rows, {"e.id": {"encode": "index"}, "e.at.x": {"fill": "0"}})
    assert result.good("e.id") == [[b"1.50", b"2"], [None, b"3"], [None, None]]
    assert result.good("e.at.x") == [[5, None], [None, 6], [None, None]]
    assert "`input.steps`" in result.reason(3)


def test_the_limit_on_a_line(read, write, monkeypatch):
    monkeypatch.setattr(limits, "INPUT_RECORD_BYTES", limits.MIB)
    with pytest.raises(DataError, match="line 2: the row is longer than the limit of 1 MiB"):
        read(write('{"x": 1}\n{"x": "' + "a" * 3 * limits.MIB, "a.jsonl"), ["x"])


@pytest.mark.parametrize("text", ["[" * 40, "]" * 40 + "\\", '"' + "{" * 40])
def test_brackets_in_strings_are_no_nesting(read_lines, text):
    def line(depth):
        return f'{{"y": {json.dumps(text)}, "x": 1, "z": {"[" * depth + "]" * depth}}}'

    result = read_lines([line(limits.NESTING - 1), line(limits.NESTING)], ["x"])
    assert list(result.bad) == [1] and "nested deeper" in result.reason(1)


@pytest.mark.parametrize("oddity", [0, 0.002, 0.2])
@pytest.mark.parametrize("seed", range(3))
def test_random_lists_of_objects_against_a_plain_walk(read, write, seed, oddity):
    rng = random.Random(seed)

    def event():
        number = rng.randrange(1, 2**62)
        odd = [None, {}, {"at": None}, {"at.id": number}, {"at": {"id": str(number)}}]
        return rng.choice(odd) if rng.random() < oddity else {"at": {"id": number}, "s": "]"}

    def id_of(event):
        return (
            int((event or {}).get("at.id") or ((event or {}).get("at") or {}).get("id", 0)) or None
        )

    logs = [[event() for _ in range(rng.randrange(4))] for _ in range(400)]
    path = write(
        "".join(json.dumps({"e": log or rng.choice([[], None])}) + "\n" for log in logs), "a.jsonl"
    )
    result = read(path, {"e.at.id": {"dtype": "int64", "fill": "0", "max_length": 3}})
    assert result["e.at.id"] == [[*map(id_of, log), 0, 0, 0][:3] for log in logs] and not result.bad
