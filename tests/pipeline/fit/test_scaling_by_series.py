"""`scale_by`, `fill: previous` and `calendar` against pandas, in records, serving and `decode`."""

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import beam_jobs
from beam_jobs import JobError
from tests.pipeline.direct import Direct

START, EVAL_DAY = pd.Timestamp("2020-02-20"), 14
SERIES = {"scale_by": "series"}
FEATURES = {
    "z": {"from": "x", "scale": "z_score", "fill": "mean", **SERIES},
    "z_twin": {"from": "twice", "scale": "z_score", "fill": "mean", **SERIES},
    "ranged": {"from": "x", "scale": "min_max", "fill": 0, **SERIES},
    "held": {"from": "x", "fill": "previous", "flag_missing": True, **SERIES},
    "overall": {"from": "x", "scale": "z_score", "fill": "previous"},
    "town": {"encode": "index"},
    "shop": {"dtype": "int64"},
    "day": {"from": "time", "calendar": "day"},
}


def make_frame():
    """Oslo 3 has no value in train, and Rome 9 no row."""
    random, parts = np.random.default_rng(0), []
    for number, (town, shop) in enumerate([("Oslo", 1), ("Oslo", 3), ("Rome", 1), ("Rome", 9)]):
        days = np.delete(np.arange(20), [3, 4, 17])[12 if shop == 9 else 0 :]
        x = (random.normal(size=len(days)) * 10**number + 100 * number).astype(np.float32)
        x[[0, 3]] = np.nan
        x[(days < EVAL_DAY) & (shop == 3)] = np.nan
        time = START + pd.to_timedelta(days, "D")
        parts.append(
            pd.DataFrame({"town": town, "shop": shop, "time": time, "x": x, "twice": 2 * x})
        )
    return pd.concat(parts, ignore_index=True)


FRAME = make_frame()
IS_TRAIN = FRAME.time < START + pd.Timedelta(days=EVAL_DAY)


def job_of(folder, frame, **more):
    folder.mkdir(exist_ok=True)
    frame.to_csv(folder / "rows.csv", index=False, float_format="%.17g")
    sequence = {"series_by": ["town", "shop"], "order_by": ["time"], "every": "1d"}
    job = {"input": folder / "rows.csv", "features": FEATURES, "sequence": sequence}
    return job | {"output": folder / "out", **more}


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    split = {"by": "time", "starts": {"eval": START + pd.Timedelta(days=EVAL_DAY)}}
    job = job_of(
        tmp_path_factory.mktemp("series"), FRAME.sample(frac=1, random_state=0), split=split
    )
    Direct(job, block_bytes=1500, task_bytes=2000, chunk_bytes=5000, fit=True).write()
    return job["output"]


@pytest.fixture(scope="module")
def rows(out):
    """Those that were read, in the order of FRAME."""
    both = [
        data[np.arange(len(data))] for data in (beam_jobs.open(out, s) for s in ("train", "eval"))
    ]
    stacked = {name: np.concatenate([each[name] for each in both]) for name in both[0]}
    order = np.argsort(stacked["example_id"])[-len(FRAME) :]
    order = order[np.argsort(FRAME.sample(frac=1, random_state=0).index)]
    return {name: values[order] for name, values in stacked.items()}


def per_key(statistic, **options):
    known = FRAME.x.astype(np.float64).where(IS_TRAIN)
    own = known.groupby([FRAME.town, FRAME.shop]).transform(statistic, **options)
    return own.fillna(known.agg(statistic, **options))


def test_each_key_is_scaled_by_its_own_real_train_rows(rows):
    z = ((FRAME.x - per_key("mean")) / per_key("std", ddof=0)).fillna(0)
    ranged = (FRAME.x.fillna(0) - per_key("min")) / (per_key("max") - per_key("min"))
    for name, expected in (("z", z), ("z_twin", z), ("ranged", ranged)):
        np.testing.assert_allclose(rows[name], expected, rtol=1e-5, atol=1e-6, err_msg=name)


def test_previous_starts_with_the_mean_and_is_no_part_of_it(rows):
    held, train = FRAME.groupby(["town", "shop"]).x.ffill(), FRAME.x[IS_TRAIN].astype(np.float64)
    np.testing.assert_allclose(rows["held"], held.fillna(per_key("mean")), rtol=1e-6)
    overall = ((held - train.mean()) / train.std(ddof=0)).fillna(0)
    np.testing.assert_allclose(rows["overall"], overall, rtol=1e-5, atol=1e-6)
    assert rows["held_missing"].tolist() == FRAME.x.isna().tolist()


def test_keys_without_statistics_are_named(out):
    warnings = "\n".join(beam_jobs.describe(out).warnings)
    assert (
        "features.z has no value in train for 1 of the series keys, such as 'Oslo', '3'" in warnings
    )
    assert "In 'eval', 5 rows have a series key that had no train rows" in warnings
    assert "such as 'Rome', '9'" in warnings


def test_serving_takes_the_keys_as_text(out, rows):
    model = tf.saved_model.load(str(out / beam_jobs.describe(out).serving))
    raw = {name: FRAME[keys.get("from", name)].to_numpy() for name, keys in FEATURES.items()}
    raw["day"] = raw["day"].astype("M8[us]").astype(np.int64)
    raw["shop_key"] = [f"{shop}.0" if row % 2 else str(shop) for row, shop in enumerate(FRAME.shop)]
    served = model.signatures["serving_default"](**{n: tf.constant(v) for n, v in raw.items()})
    for name in ("z", "z_twin", "ranged", "town", "day", "held_missing"):
        assert served[name].numpy().tolist() == rows[name].tolist(), name
    np.testing.assert_allclose(served["held"], FRAME.x.fillna(per_key("mean")), rtol=1e-6)


def test_decode_gives_raw_units_by_series(out, rows):
    data = beam_jobs.open(out, "eval")
    raw = FRAME.x.fillna(per_key("mean")).to_numpy()
    np.testing.assert_allclose(data.decode("z", rows["z"], rows["series_id"]), raw, 1e-5, 1e-5)
    horizon = np.stack([rows["z"]] * 3, axis=1)
    np.testing.assert_allclose(data.decode("z", horizon, rows["series_id"])[:, 2], raw, 1e-5, 1e-5)
    assert data.decode("z", rows["z"][1], rows["series_id"][1]) == pytest.approx(raw[1], abs=1e-5)
    with pytest.raises(JobError, match="pass `series_id`"):
        data.decode("z", rows["z"])
    with pytest.raises(JobError, match="`series_id` has the shape"):
        data.decode("z", horizon.T, rows["series_id"])


def test_a_later_run_goes_by_key_and_not_by_series_id(out, rows, tmp_path):
    is_later = (FRAME.town == "Rome").to_numpy()
    job = job_of(tmp_path, FRAME[is_later], transform={"reuse": out})
    manifest = Direct(job, block_bytes=10**6, task_bytes=10**6, chunk_bytes=10**6, fit=True).write()
    data = beam_jobs.open(job["output"])
    later = data[np.arange(len(data))]
    is_read = later["example_id"] >= 0
    assert later["z"][is_read].tolist() == rows["z"][is_later].tolist()
    raw = data.decode("z", later["z"], later["series_id"])[is_read]
    np.testing.assert_allclose(raw, FRAME.x.fillna(per_key("mean"))[is_later], rtol=1e-5)
    assert any("such as 'Rome', '9'" in warning for warning in manifest.warnings)
    with pytest.raises(JobError, match="no longer match"):
        Direct(job | {"sequence": {"series_by": ["shop", "town"]}})
