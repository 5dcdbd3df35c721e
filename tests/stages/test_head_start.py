import os
import pickle
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from beam_jobs.errors import DataError
from beam_jobs.stages import read
from beam_jobs.work import blocks, head_start, reading
from tests.stages.direct import Direct
from tests.support import COMMAND, ROOT, load_all, write_csv

ROWS = 400


def prepare(tmp_path, rows=ROWS):
    write_csv(tmp_path / "in.csv", {"x": range(rows), "y": range(rows)})
    features = {"x": {"dtype": "int64"}}
    job = {"input": tmp_path / "in.csv", "features": features, "output": tmp_path / "out"}
    return Direct(job).run


def read_all(run):
    tasks = [
        task for group in reading.group_files(run, None) for task in read.cut_files(run, group)
    ]
    portions = [portion for task in tasks for portion in read.read_portion(run, task)]
    tables = [blocks.read_block(run, block) for portion in portions for block in portion.blocks]
    return [value for table in tables for value in table.column(0).to_pylist()]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def portions_done(run):
    return len(list(Path(run.work).glob("notes/portion-*")))


def test_what_the_helper_has_read_is_not_read_again(tmp_path):
    run = prepare(tmp_path)
    with head_start.reading_ahead(run):
        head_start._helpers[run.name].wait(60)
        (tmp_path / "in.csv").unlink()
        assert read_all(run) == list(range(ROWS))
    assert portions_done(run) > 5


@pytest.mark.parametrize("portions", [0, 3])
def test_the_pipeline_reads_what_the_helper_has_not(tmp_path, portions):
    run = prepare(tmp_path, rows=4000)
    with head_start.reading_ahead(run):
        wait_until(lambda: portions_done(run) >= portions)
        assert read_all(run) == list(range(4000))
        assert head_start._helpers[run.name].returncode == -signal.SIGKILL


def test_an_error_of_the_helper_is_met_again(tmp_path):
    run = prepare(tmp_path)
    with open(tmp_path / "in.csv", "a") as file:
        file.write('"open,1\n')
    with head_start.reading_ahead(run):
        assert head_start._helpers[run.name].wait(60)
        with pytest.raises(DataError, match=f"line {ROWS + 2}: a quote opens"):
            read_all(run)


def test_a_helper_that_cannot_start_is_done_without(tmp_path, monkeypatch):
    run = prepare(tmp_path)
    monkeypatch.setattr(sys, "executable", str(tmp_path / "absent"))
    with head_start.reading_ahead(run):
        assert read_all(run) == list(range(ROWS))


DRIVER = """
import pickle, sys, time
from beam_jobs.work import head_start
run = pickle.load(sys.stdin.buffer)
with head_start.reading_ahead(run):
    print(head_start._helpers[run.name].pid, flush=True)
    time.sleep(60)
"""


def is_running(pid):
    try:
        return "zombie" not in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return False


@pytest.mark.skipif(sys.platform != "linux", reason="looks at /proc")
def test_the_helper_ends_with_a_killed_driver(tmp_path):
    run = prepare(tmp_path)
    (tmp_path / "in.csv").unlink()
    os.mkfifo(tmp_path / "in.csv")  # the helper would wait for it forever
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", DRIVER], cwd=ROOT, **pipes) as driver:
        driver.stdin.write(pickle.dumps(run))
        driver.stdin.flush()
        helper = int(driver.stdout.readline())
        assert is_running(helper)
        driver.kill()
    wait_until(lambda: not is_running(helper))


def test_the_command_reads_a_large_input_ahead(tmp_path):
    rows = 30_000
    write_csv(tmp_path / "in.csv", {"x": range(rows), "unused": ["a" * 1000] * rows})
    job = "{input: in.csv, output: out, features: {x: {dtype: int64}}, windows: %s}"
    (tmp_path / "job.yaml").write_text(job % "{batch_size: 1, time_depth: 1000}")
    with subprocess.Popen([*COMMAND, "run", tmp_path / "job.yaml"], cwd=ROOT) as process:
        wait_until(lambda: list(tmp_path.glob("out/*/work/head-start.pickle")))
    assert process.returncode == 0
    loaded = load_all(tmp_path / "out")
    assert np.array_equal(loaded["x"].ravel(), np.arange(rows))
    assert np.array_equal(loaded["example_id"].ravel(), np.arange(rows))
