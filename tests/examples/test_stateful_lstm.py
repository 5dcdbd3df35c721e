import csv

import keras
import numpy as np
import pytest
import tensorflow as tf
import yaml

import beam_jobs
from examples import stateful_lstm
from tests.support import load_all, write_csv

# Two lanes of 29 steps, so each begins with a series. The others begin in mid-window.
LENGTHS = [7, 14, 8, 11, 1, 16]
ROWS = sum(LENGTHS)
BATCH_SIZE, TIME_DEPTH = 2, 5


@pytest.fixture(scope="module")
def path(bundled, tmp_path_factory):
    """The first days of the weather, cut into series."""
    folder = tmp_path_factory.mktemp("series")
    with open(bundled.data / "seattle-weather.csv", newline="") as file:
        days = list(csv.DictReader(file))[:ROWS]
    columns = {name: [day[name] for day in days] for name in days[0]}
    columns["station"] = np.repeat(range(len(LENGTHS)), LENGTHS)
    job = yaml.safe_load((bundled.folder / "weather.yaml").read_text())
    del job["split"]
    job["input"] = str(write_csv(folder / "days.csv", columns))
    job["sequence"]["series_by"] = ["station"]
    job["windows"] = {"batch_size": BATCH_SIZE, "time_depth": TIME_DEPTH}
    beam_jobs.run(job | {"output": str(folder / "out")})
    return folder / "out"


@pytest.fixture(scope="module")
def model(path):
    keras.utils.set_random_seed(0)
    model = stateful_lstm.build_model(stateful_lstm.batches(path))
    model.fit(stateful_lstm.batches(path), epochs=2, shuffle=False, verbose=0)
    return model


@pytest.fixture(scope="module")
def rows(path):
    """Each feature in input order, read without the windows' help."""
    found = [example["features"] for example in beam_jobs.lookup(path, range(ROWS))]
    return {name: np.array([features[name] for features in found]) for name in found[0]}


@pytest.fixture(scope="module")
def expected(model, rows):
    """For each row, the forecast of a plain LSTM that reads the row's whole series in one pass."""
    values = np.column_stack([rows[name] for name in (*stateful_lstm.NUMBERS, "weather")])
    cell = model.get_layer("lstm").cell
    plain = keras.layers.LSTM(cell.units, return_sequences=True)
    plain.build((1, None, values.shape[1]))
    plain.set_weights(cell.get_weights())
    every_series = np.split(values, np.cumsum(LENGTHS)[:-1])
    return np.concatenate([model.get_layer("head")(plain(s[None]))[0, :, 0] for s in every_series])


def forecasts(model, batches):
    return np.array([model.predict_on_batch(x)[..., 0] for x, _, _ in batches])


def assert_forecasts(actual, path, expected, start=0):
    ids = load_all(path, batch_major=True, start=start)["example_id"]
    np.testing.assert_allclose(actual[ids >= 0], expected[ids[ids >= 0]], atol=1e-5)


def test_successive_windows_equal_one_pass_over_each_series(model, path, expected):
    windows = load_all(path)
    assert windows["reset"][:, 1:].sum() == len(LENGTHS) - BATCH_SIZE
    assert sorted(windows["example_id"].ravel())[-ROWS:] == list(range(ROWS))

    assert_forecasts(forecasts(model, stateful_lstm.batches(path)), path, expected)


def test_a_fresh_model_resumes_from_a_checkpoint(model, path, expected, tmp_path):
    done = 3  # both lanes are then in the middle of a series
    forecasts(model, stateful_lstm.batches(path).take(done))
    saved = tf.train.Checkpoint(model=model).save(str(tmp_path / "checkpoint"))

    rest = stateful_lstm.batches(path, start=done)
    fresh = stateful_lstm.build_model(rest)
    tf.train.Checkpoint(model=fresh).restore(saved).expect_partial()
    assert_forecasts(forecasts(fresh, rest), path, expected, start=done)

    fresh.get_layer("lstm").reset_state()  # the weights alone would not have been enough
    with pytest.raises(AssertionError):
        assert_forecasts(forecasts(fresh, rest), path, expected, start=done)


def test_the_loss_leaves_out_padding_and_rows_without_a_target(model, path, rows, expected):
    has_target = np.setdiff1d(range(ROWS), np.cumsum(LENGTHS) - 1)
    ids = load_all(path)["example_id"]
    for window, (x, y, weight) in zip(ids, stateful_lstm.batches(path), strict=True):
        counted = np.intersect1d(window, has_target)
        error = np.abs(expected[counted] - rows["temp_max"][counted + 1]).mean()
        loss = model.compute_loss(x, y, model.predict_on_batch(x), weight)
        assert float(loss) == pytest.approx(error, abs=1e-5)


def test_the_script_reports_its_error_beside_the_baseline(bundled, capsys):
    stateful_lstm.main([str(bundled.out / "weather"), "--epochs", "3"])
    lines = capsys.readouterr().out.splitlines()
    forecast, repeated = (float(line.split()[-1]) for line in lines[-2:])

    with open(bundled.data / "seattle-weather.csv", newline="") as file:
        highs = [float(day["temp_max"]) for day in csv.DictReader(file) if day["date"] >= "2015"]
    assert repeated == pytest.approx(np.abs(np.diff(highs)).mean(), abs=0.006)
    assert forecast < np.abs(highs - np.mean(highs)).mean()  # it has learned something
