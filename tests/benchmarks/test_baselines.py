"""A comparison is fair only if both sides do the same work."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf

import beam_jobs
from beam_jobs.transforms.encodings import positional_graph
from benchmarks import peers
from benchmarks.baselines import character_loop, live, script, tuned_live
from benchmarks.process import ROOT, run_python
from benchmarks.workloads.boards import boards
from benchmarks.workloads.layouts import BOARD
from benchmarks.workloads.robot import robot
from benchmarks.workloads.table import table

# Several Arrow batches and windows; the last lane and the last window both end in padding.
TABLE = table(9_001)
SPACING = 50  # the last lanes wrap
ROBOT = robot(1_024, has_images=True, spacing=SPACING)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return tmp_path_factory.mktemp("benchmarks")


@pytest.fixture(scope="module")
def row_wise_run(data):
    """A process, since tf.Transform would switch this one to Keras 2. It starts early."""
    arguments = (TABLE.input_file(data), data / "row_wise", TABLE.rows)
    with ThreadPoolExecutor(1) as pool:
        yield pool.submit(run_python, "-m", "benchmarks.baselines.row_wise", *arguments)


@pytest.fixture(scope="module")
def table_windows(data, row_wise_run):
    beam_jobs.run(TABLE.job_file(data))
    return stored_windows(TABLE.output(data))


@pytest.fixture(scope="module")
def robot_windows(data):
    beam_jobs.run(ROBOT.job_file(data))
    return list(beam_jobs.load(ROBOT.output(data)).as_numpy_iterator())


def stored_windows(folder):
    """TensorFlow's reader checks the checksums. GroupByKey leaves the windows in any order."""
    windows = []
    for record in tf.data.TFRecordDataset([str(path) for path in folder.rglob("train*.tfrecord")]):
        features = tf.train.Example.FromString(record.numpy()).features.feature
        windows.append(
            {n: np.array(getattr(f, f.WhichOneof("kind")).value) for n, f in features.items()}
        )
    return sorted(windows, key=lambda window: window["window"][0])


def assert_same_windows(actual, expected):
    assert len(actual) == len(expected) > 1
    for theirs, ours in zip(actual, expected, strict=True):
        assert theirs.keys() == ours.keys()
        for name, values in ours.items():
            tolerance = 1e-4 if values.dtype.kind == "f" else 0
            np.testing.assert_allclose(
                theirs[name], values, rtol=0, atol=tolerance, err_msg=name, strict=True
            )


def test_script_writes_the_products_windows(data, table_windows):
    script.run(str(TABLE.input_file(data)), data / "script")
    assert_same_windows(stored_windows(data / "script"), table_windows)


@pytest.mark.peers
@pytest.mark.parametrize("name", ["ray_data", "spark"])
def test_peers_write_the_products_windows(data, table_windows, name):
    arguments = (TABLE.input_file(data), data / name, TABLE.rows)
    python = peers.python(ROOT / "benchmarks" / "data")
    run_python("-m", f"benchmarks.baselines.{name}", *arguments, python=python)
    assert_same_windows(stored_windows(data / name), table_windows)


@pytest.mark.parametrize("has_images", [False, True])
@pytest.mark.parametrize("reader", [live, tuned_live])
def test_live_readers_give_the_products_windows(data, robot_windows, reader, has_images):
    dataset = reader.windows(str(ROBOT.input_file(data)), SPACING, has_images)
    names = robot(ROBOT.rows, has_images).job["features"]
    assert_same_windows(
        list(dataset.take(len(robot_windows)).as_numpy_iterator()),
        [{name: window[name] for name in names} for window in robot_windows],
    )


def test_character_loop_gives_the_encoders_boards():
    text = tf.constant(boards(np.arange(0, 65_536, 1_000), np.arange(66)).tolist())
    np.testing.assert_array_equal(character_loop.encode(text), positional_graph.encode(text, BOARD))


def test_row_wise_writes_the_products_windows(data, table_windows, row_wise_run):
    row_wise_run.result()
    assert_same_windows(stored_windows(data / "row_wise"), table_windows)
