import csv

import chess
import numpy as np
import tensorflow as tf
import yaml

import beam_jobs
from examples import inputs, run_all
from tests.support import load_all


def planes(fen):
    """python-chess's reading of a FEN, from a8 to h1, with white's pieces first."""
    result = np.zeros((8, 8, 12), bool)
    for square, piece in chess.BaseBoard(fen.split()[0]).piece_map().items():
        channel = piece.piece_type - chess.PAWN + 6 * (piece.color == chess.BLACK)
        result[7 - chess.square_rank(square), chess.square_file(square), channel] = True
    return result


def test_every_job_file_is_run_and_shown(bundled):
    jobs = {job.stem for job in run_all.HERE.glob("*.yaml")}
    assert {output.name for output in bundled.out.iterdir()} == jobs
    assert all(f"examples/out/{job}: written" in bundled.printed for job in jobs)
    assert "a1b2b  -> 1,000 wide, ones at [1, 202, 502]" in bundled.printed


def test_a_second_run_writes_nothing(bundled, capsys):
    run_all.run_all(bundled.folder)
    assert capsys.readouterr().out.count(": up to date") == len(run_all.VIEWS)


def test_an_id_is_the_row_of_its_digit(bundled):
    rows = np.loadtxt(bundled.data / "mnist_5k.csv.gz", delimiter=",")
    loaded = next(beam_jobs.load(bundled.out / "ids").batch(10_000).as_numpy_iterator())
    ids = loaded["example_id"]
    assert sorted(ids) == list(range(5000)) != ids.tolist()
    np.testing.assert_array_equal(loaded["label"], rows[ids, -1])
    np.testing.assert_allclose(loaded["image"].reshape(-1, 784), rows[ids, :-1] / 255, atol=1e-7)


def test_the_string_has_its_three_ones(bundled):
    expected = np.zeros(1000)
    expected[[1, 202, 502]] = 1
    vectors = load_all(bundled.out / "strings")["vector"]
    np.testing.assert_array_equal(vectors[inputs.STRINGS.index("a1b2b")], expected)


def test_the_boards_are_those_of_python_chess(bundled):
    boards = load_all(bundled.out / "boards")["board"]
    np.testing.assert_array_equal(boards, [planes(fen) for fen in inputs.POSITIONS])


def test_real_puzzles_give_the_boards_of_python_chess(shared_data, tmp_path):
    puzzles = shared_data / "lichess_puzzles.csv"
    source = {"path": str(puzzles), "header": False, "columns": ["id", "fen", "moves", "rating"]}
    job = yaml.safe_load((run_all.HERE / "boards.yaml").read_text())
    beam_jobs.run(job | {"input": source, "output": str(tmp_path / "out")})

    with open(puzzles, newline="") as file:
        expected = np.array([planes(row[1]) for row in csv.reader(file)])
    boards = next(beam_jobs.load(tmp_path / "out").batch(30_000).as_numpy_iterator())["board"]
    assert len(boards) == 24_595
    assert np.array_equal(boards, expected)


def test_the_cursors_give_the_two_matrices_with_their_steps(bundled):
    windows = load_all(bundled.out / "cursors")
    matrices = [
        [[0, 5, 10, 15], [1, 6, 11, 16], [2, 7, 12, 17]],
        [[3, 8, 13, 18], [4, 9, 14, 19], [5, 10, 15, 20]],
    ]
    assert windows["index"].tolist() == windows["example_id"].tolist() == matrices

    records = tf.data.TFRecordDataset(sorted(map(str, bundled.data.glob("robot-*"))))
    steps = [tf.train.Example.FromString(r).features.feature for r in records.as_numpy_iterator()]
    for name in ("positions", "speeds", "action"):
        values = np.array([step[name].float_list.value for step in steps])
        np.testing.assert_array_equal(windows[name], values[np.array(matrices)])
    frames = np.array([list(step["vision"].bytes_list.value[0]) for step in steps])
    frames = frames.reshape(-1, inputs.HEIGHT, inputs.WIDTH, 3)
    np.testing.assert_array_equal(windows["vision"], frames[np.array(matrices)])


def test_the_weather_of_2015_is_scaled_by_the_years_before(bundled):
    with open(bundled.data / "seattle-weather.csv", newline="") as file:
        days = list(csv.DictReader(file))
    highs = np.array([float(day["temp_max"]) for day in days])
    is_train = np.array([day["date"] < "2015" for day in days])
    scaled = (highs - highs[is_train].mean()) / highs[is_train].std()

    windows = load_all(bundled.out / "weather", "eval")
    cells = {name: windows[name][windows["valid"]] for name in windows if name != "window"}
    ids = cells["example_id"]
    assert sorted(ids) == np.flatnonzero(~is_train)[:-1].tolist()  # the last day has no target
    np.testing.assert_allclose(cells["temp_max"], scaled[ids], atol=1e-5)
    np.testing.assert_allclose(cells["next_temp_max"], scaled[ids + 1], atol=1e-5)

    kinds = [day["weather"] for day in days if day["date"] < "2015"]
    vocabulary = sorted(set(kinds), key=kinds.count, reverse=True)
    slots = [vocabulary.index(days[i]["weather"]) for i in ids]
    np.testing.assert_array_equal(cells["weather"], np.eye(len(vocabulary) + 1)[slots])
