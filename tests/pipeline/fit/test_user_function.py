"""What the user's function gives is finite, is flagged where it is made up, and is never stale."""

import pytest

import beam_jobs
from beam_jobs import DataError
from beam_jobs.config import read_job
from beam_jobs.job import preparation
from tests.pipeline.direct import Direct
from tests.support import write_csv

FUNCTION = """
import tensorflow as tf

def add(inputs):
    like_y = tf.ones_like(inputs["y"]) * inputs["t"]
    return {"twice": inputs["y"] * 2, "like_y": like_y, "filled": inputs["n"]}
"""


def job_of(folder, fill):
    (folder / "own.py").write_text(FUNCTION)
    columns = {"t": range(5), "y": [1, 2, "", "", 5], "n": [0, 1, "", 3, 4]}
    return {
        "input": write_csv(folder / "rows.csv", columns),
        "features": {"y": {"fill": fill}, "t": {}, "n": {"dtype": "int32", "fill": -1}},
        "preprocessing_fn": f"{folder}/own.py:add",
        "sequence": {"order_by": ["t"]},
        "samples": {"context": 1, "horizon": 4, "future": ["twice"]},
        "output": folder / "out [1]",
    }


def test_a_label_is_made_up_if_a_value_that_it_reads_is(tmp_path):
    job = job_of(tmp_path, "previous")
    features = Direct(job).write().features
    assert beam_jobs.open(job["output"])[0]["future_valid"].tolist() == [True, False, False, True]
    assert (features["twice"].computed_from, features["like_y"].computed_from) == (("y",), ("t",))
    whole = beam_jobs.open(job["output"], context=5, horizon=0)
    assert whole[0]["filled"].tolist() == [0, 1, -1, 3, 4]


def test_nan_stops_the_job(tmp_path):
    with pytest.raises(DataError, match="gives nan for 'twice' in .*rows.csv.* row 3"):
        Direct(job_of(tmp_path, "mean")).write()


VOCABULARIES = """
import tensorflow as tf
import tensorflow_transform as tft

def add(inputs):
    side = tf.where(inputs["x"] > tft.mean(inputs["x"]), "high", "low")
    index = tft.compute_and_apply_vocabulary
    return {"own": index(inputs["s"]), "side": index(side)}
"""


@pytest.mark.parametrize("output", ["out", "out [1]"], ids=["in the pipeline", "on one worker"])
def test_its_vocabularies_of_any_phase_go_with_ours(tmp_path, output):
    (tmp_path / "own.py").write_text(VOCABULARIES)
    job = {
        "input": write_csv(tmp_path / "rows.csv", {"x": [1, 2, 9], "s": ["b", "a", "a"]}),
        "features": {"x": {"scale": "min_max"}, "s": {"encode": "index"}},
        "preprocessing_fn": f"{tmp_path}/own.py:add",
        "output": tmp_path / output,
    }
    beam_jobs.run(job)
    rows = {name: values.tolist() for name, values in beam_jobs.open(job["output"])[:].items()}
    assert rows["s"] == rows["own"] == [1, 0, 0]
    assert (rows["side"], rows["x"]) == ([0, 0, 1], [0, 0.125, 1])


def test_a_changed_module_changes_the_function_even_in_one_process(tmp_path):
    (tmp_path / "own.py").write_text("def get():\n    from rules.deep import a\n    return a.N\n")
    (package := tmp_path / "rules" / "deep").mkdir(parents=True)
    (package / "__init__.py").write_text("import numpy")
    (package / "a.py").write_text("from .b import N")
    job = {"input": "a.csv", "features": ["x"], "preprocessing_fn": f"{tmp_path}/own.py:get"}
    runs = []
    for value in (1, 2):
        (package / "b.py").write_text(f"N = {value}")
        runs.append(preparation.declare(read_job(job | {"output": tmp_path / "out"})))
    (package / "b.py").unlink()  # as on a worker
    assert [run.user_function.load()() for run in runs] == [1, 2]
    assert runs[0].job_sha256 != runs[1].job_sha256
    names = [module.name for module in runs[0].user_function.imported]
    assert names == ["rules", "rules.deep", "rules.deep.a", "rules.deep.b"]
