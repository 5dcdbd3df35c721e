"""Jobs that use every stage, and the comparison of what two runners make of them."""

import json
import subprocess
import time

import numpy as np
import pytest

import beam_jobs
from tests.support import COMMAND, command, load_all, write_csv

FUNCTION = """
import tensorflow_transform as tft

def centre(inputs):
    return {"centred": inputs["temp"] - tft.mean(inputs["temp"])}
"""
FEATURES = {
    "temp": {"scale": "z_score"},
    "weather": {"encode": "one_hot"},
    "board": {"encode": "positional", "alphabet": "ab", "positions": 6},
}
WINDOWED = {
    "features": FEATURES,
    "preprocessing_fn": "function.py:centre",
    "sequence": {"series_by": ["place"], "order_by": ["step"], "max_gap": 3, "irregular": True},
    "split": {"by": "time", "fractions": {"train": 0.8, "eval": 0.2}},
    "targets": {"next_temp": {"feature": "temp", "shift": 1}},
    "windows": {"batch_size": 4, "time_depth": 3, "align_series": True},
}
# The pipeline with the most steps: it sorts twice.
SHUFFLED = {key: value for key, value in WINDOWED.items() if key != "windows"} | {
    "shuffle": {"seed": 7}
}
ANALYZED = {"features": FEATURES, "preprocessing_fn": "function.py:centre"}
PLAIN = {"features": {"temp": {}, "step": {"dtype": "int64"}}}
ROWS = 1200


def write_input(folder):
    """Four files, over which five series with gaps are strewn in no order."""
    random = np.random.default_rng(0)
    columns = {
        "place": random.choice(list("vwxyz"), ROWS),
        "step": random.permutation(ROWS) // 4,
        "temp": random.normal(10, 3, ROWS).round(3),
        "weather": random.choice(["sun", "rain", "fog", "snow"], ROWS, p=[0.4, 0.3, 0.2, 0.1]),
        "board": random.choice(["a1b2b", "6", "abab", "3ba"], ROWS),
    }
    for part in range(4):
        write_csv(folder / f"part-{part}.csv", {k: v[part::4] for k, v in columns.items()})
    return folder


def write_job(folder, settings, **more):
    """Writes job.yaml with its input and function; the output is `out` beside it."""
    write_input(folder / "data")
    (folder / "function.py").write_text(FUNCTION)
    job = {"input": "data", "output": {"path": "out", "shard_mb": 0.01}, **settings, **more}
    (folder / "job.yaml").write_text(json.dumps(job))
    return folder / "job.yaml"


def run_locally(folder, settings):
    beam_jobs.run(write_job(folder, settings))
    return folder / "out"


def start(*arguments, **options):
    """`beam-jobs run` in the background, in a session of its own."""
    return subprocess.Popen(
        [*COMMAND, "run", *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        **options,
    )


def wait_for(condition, process):
    """Returns the condition's first true value. The deadline only keeps a hang from lasting."""
    deadline = time.monotonic() + 300
    while not (value := condition()):
        if process.poll() is not None:
            pytest.fail(f"The command ended too early:\n{process.communicate()[1]}")
        if time.monotonic() > deadline:
            process.kill()
            pytest.fail("The command hangs.")
        time.sleep(0.05)
    return value


def finish(process):
    try:
        output, errors = process.communicate(timeout=600)
    finally:
        process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, output, errors)


def assert_succeeds(process):
    result = finish(process)
    assert result.returncode == 0, result.stderr


def assert_same_dataset(actual, expected):
    ours, theirs = beam_jobs.describe(actual), beam_jobs.describe(expected)
    assert (ours.features, ours.rows, ours.ids) == (theirs.features, theirs.rows, theirs.ids)
    assert list(ours.splits) == list(theirs.splits)
    assert len(ours.splits["train"].shards) > 1
    for split in theirs.splits:
        found, wanted = load_all(actual, split), load_all(expected, split)
        assert found.keys() == wanted.keys()
        for name, values in wanted.items():
            if values.dtype.kind == "f":
                np.testing.assert_allclose(found[name], values, rtol=0, atol=1e-6, err_msg=name)
            else:
                np.testing.assert_array_equal(found[name], values, err_msg=name)
    verified = command("verify", actual)
    assert verified.returncode == 0, verified.stderr


def assert_fails_briefly(result, code, *phrases):
    assert result.returncode == code, result.stderr
    assert "Traceback" not in result.stderr
    assert "beam-jobs:" not in result.stderr
    message = result.stderr.partition("error: ")[2]
    assert len(message.splitlines()) <= 8
    for phrase in phrases:
        assert phrase in message


def files_in(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())
