import subprocess
import sys

from beam_jobs.config.input import Input
from beam_jobs.inputs import find_files, sample_input


def sample_of(path, rows=1000, **options):
    input = Input(path=str(path), **options)
    return sample_input(input, find_files(input), rows)


def test_a_csv_sample_is_text_that_can_be_asked_about(write):
    sample = sample_of(
        write("Title\nn;x;ok;day;open;t\n1;1,5;yes;14.02.2020;1/2/2020;a\n2\n3;NA;no;1.3.2020;;4\n")
    )
    names = sample.table.column_names
    assert sample.table["x"].to_pylist() == ["1,5", "NA"]
    assert sample.is_whole and not sample.header_seems_absent
    assert list(filter(sample.reads_as_numbers, names)) == ["n", "x"]
    assert list(filter(sample.reads_as_integers, names)) == ["n"]
    assert list(filter(sample.reads_as_flags, names)) == ["ok"]
    assert list(filter(sample.has_missing, names)) == ["x", "open"]
    assert list(filter(sample.time_reading, names)) == ["day", "open"]
    assert sample.time_reading("day").date_format == "%d/%m/%Y"
    assert [sample.time_reading(name).is_ambiguous for name in ("day", "open")] == [False, True]


def test_a_header_of_text_over_text_is_kept(write):
    assert sample_of(write("My list\n\na,b\nc,d\ne,f\n")).table.column_names == ["a", "b"]


def test_an_absent_header_is_noticed(write, shared_data):
    assert sample_of(write("0,0,5\n0,1,7\n")).header_seems_absent
    assert not sample_of(write("id,2019,2020\n1,5,7\n")).header_seems_absent
    assert sample_of(shared_data / "lichess_puzzles.csv").header_seems_absent
    sample = sample_of(shared_data / "lichess_puzzles.csv", header=False)
    assert (sample.table.shape, sample.is_whole) == ((1000, 4), False)


def test_a_json_sample_has_all_fields(write):
    sample = sample_of(write('{"a": 1.50}\n{"b": {"c": [true]}}\n', "a.jsonl"))
    assert sample.format == "jsonl"
    assert sample.table.to_pydict() == {"a": ["1.50", None], "b.c": [None, [True]]}


def test_no_framework_is_imported():
    code = "import sys, beam_jobs.inputs; print({'tensorflow', 'apache_beam'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
