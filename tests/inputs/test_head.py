import subprocess
import sys

from beam_jobs.config import read_job
from beam_jobs.config.input import Input
from beam_jobs.inputs import estimate_rows, find_files, open_source, read_head


def head_of(path, rows=1000, names=(), **options):
    input = Input(path=str(path), **options)
    return read_head(input, find_files(input), rows, names)


def test_a_csv_head_is_the_text_of_the_sound_rows(write, tmp_path):
    write("Title\nn;x\n1;1,5\n2\n3;NA\n", "a.csv")
    write("x;n\n7;4\n", "b.csv")
    head = head_of(tmp_path, names=["n", "x"])
    assert head.table.to_pydict() == {"n": ["1", "3", "4"], "x": ["1,5", "NA", "7"]}
    assert head.is_whole and head.files.tolist() == [0, 0, 1]
    assert not head_of(tmp_path, 2, ["n", "x"]).is_whole


def test_without_names_the_reader_shows_its_best_reading(write):
    head = head_of(write("  1  2.5\n 10  3.5\n"))
    assert head.table.to_pydict() == {"c0": ["1", "10"], "c1": ["2.5", "3.5"]}
    assert (head.detected["delimiter"], head.detected["header"]) == (" ", False)
    faults = head_of(write("k,x\n,degC\na,1\nb,2\n")).faults
    assert [(fault.key, fault.guess) for fault in faults] == [("input.header_rows", 2)]


def test_rows_are_estimated_without_a_line_end_in_the_head(write):
    path = write(b"a" * (9 << 20) + b"\nb\n", "a.txt")
    job = read_job(
        {
            "input": {"path": path, "document": "line"},
            "features": {"text": {"dtype": "string"}},
            "output": "out",
        }
    )
    files = find_files(job.input)
    assert 1 <= estimate_rows(open_source(job, files), files) <= 2


def test_a_json_head_has_all_fields(write):
    head = head_of(write('{"a": 1.50}\n{"b": {"c": [true]}}\n', "a.jsonl"))
    assert head.reader.name == "jsonl"
    assert head.table.to_pydict() == {"a": ["1.50", None], "b.c": [None, [True]]}


def test_no_framework_is_imported():
    code = "import sys, beam_jobs.inputs; print({'tensorflow', 'apache_beam'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
