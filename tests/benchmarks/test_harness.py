import math
import sys

import pytest

from benchmarks.process import ProcessError, run_python
from benchmarks.results import at_least, at_most, marginal
from benchmarks.workloads.table import table


def test_shuffled_table_has_the_same_varied_rows(tmp_path):
    rows = 5_000
    presorted, shuffled = (
        table(rows, order).input_file(tmp_path).read_text().splitlines()[1:]
        for order in ("presorted", "shuffled")
    )
    assert shuffled != presorted
    assert sorted(shuffled, key=lambda line: int(line.partition(",")[0])) == presorted
    assert len({line.rpartition(",")[2] for line in presorted}) > 0.99 * rows
    assert 110 < sum(map(len, presorted)) / rows < 130


@pytest.mark.parametrize(
    ("target", "value", "verdict"),
    [
        (at_least(40, 75), 39, "**missed**"),
        (at_least(40, 75), 40, "met, aim missed"),
        (at_most(4, 2), 2, "met, aim too"),
        (at_most(4, 2), 4.1, "**missed**"),
        (at_most(2.5), 1, "met"),
        (at_most(4, 2), math.nan, "too short to tell"),
    ],
)
def test_verdicts(target, value, verdict):
    assert target.verdict(value) == verdict


def test_marginal_rate_needs_extra_time():
    assert marginal(100, 12, 10) == 50
    assert math.isnan(marginal(100, 9, 10))


@pytest.mark.skipif(sys.platform != "linux", reason="the tree is found through /proc")
def test_peak_memory_includes_children():
    child = "import time; held = b'x' * 100_000_000; time.sleep(2)"
    parent = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}])"
    usage, _ = run_python("-c", parent)
    assert 100e6 < usage.peak_bytes < 200e6


def test_a_failed_process_is_no_measurement():
    with pytest.raises(ProcessError, match="exited with 1:\nbroken"):
        run_python("-c", "raise SystemExit('broken')")
