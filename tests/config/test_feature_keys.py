"""Which keys of a feature go together, and which are accepted without effect."""

import pytest

from beam_jobs import JobError
from beam_jobs.config import read_job
from beam_jobs.job.features import idle_keys

POSITIONAL = {"encode": "positional", "alphabet": "ab", "positions": 3}


def read(keys):
    sequence = {"series_by": "k"}
    return read_job(
        {"input": "a.csv", "features": {"x": keys}, "sequence": sequence, "output": "o"}
    )


@pytest.mark.parametrize(
    ("keys", "idle"),
    [
        ({"encode": "multi_hot", "store": "index"}, ["store"]),
        ({"encode": "index", "store": "dense", "dtype": "int64"}, ["store", "dtype"]),
        ({"encode": "one_hot", "separator": ",", "skips": "digits"}, ["separator", "skips"]),
        ({"oov_buckets": 1}, ["oov_buckets"]),
        ({"resize": False, "dtype": "string"}, ["resize"]),
        ({"scale": "unit", "scale_by": "series"}, ["scale_by"]),
        ({"calendar": "hour", "dtype": "float32"}, ["dtype"]),
        ({"calendar": "hour", "dtype": "timestamp", "encode": "one_hot", "store": "dense"}, []),
        ({"fill": "previous", "scale_by": "series", "dtype": "int64"}, []),
        (POSITIONAL | {"store": "index", "skips": "digits"}, []),
    ],
)
def test_a_key_without_effect_gets_a_warning(keys, idle):
    named = [warning.split(" has no effect ")[0] for warning in idle_keys(read(keys))]
    assert named == [f"features.x.{key}" for key in idle]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"encode": "cyclic"}, "`encode: cyclic` needs `calendar`"),
        ({"calendar": "day", "encode": "index"}, "goes with `encode: one_hot or cyclic`"),
        ({"calendar": "day", "scale": "z_score"}, "`scale` does not go with `calendar`"),
        ({"calendar": "day", "fill": "mean"}, "`fill` is `previous` or a time"),
        ({"calendar": "day", "dtype": "uint8"}, "remove `dtype: uint8`"),
        ({"encode": "one_hot", "max_length": 3}, "`max_length` needs `encode: index`"),
        ({"encode": "index", "fill": "none"}, "text takes only `fill: previous`"),
        ({"log": True, "fill": -1}, "`fill` must be over -1"),
        ({"log": True, "encode": "index"}, "`log` does not go with `encode`"),
        ({"capacity": 4}, "`capacity` needs `encode: "),
        ({"encode": "index", "capacity": 2, "top_k": 3}, "no room for 3 values"),
        ({"max_length": 3, "decode": "raw"}, "does not go with `decode`"),
        ({"encode": "index", "scale_by": "series"}, "does not go with `encode`"),
        ({"encode": "one_hot", "oov_buckets": 2**25}, "the limit is"),
        (POSITIONAL | {"from": ["a", "b"]}, "reads one column"),
    ],
)
def test_keys_that_do_not_go_together(keys, message):
    with pytest.raises(JobError, match=message):
        read(keys)
