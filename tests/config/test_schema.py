import json

import jsonschema
import pytest
import yaml

from beam_jobs.cli.main import main
from beam_jobs.config import read_job
from beam_jobs.errors import JobError
from tests.support import ROOT

PUBLISHED = ROOT / "docs" / "job.schema.json"
SMALLEST = {"input": "a.csv", "features": {"x": {}}, "output": "out"}

VALID = """
input: [a.csv, b.csv]
input: {path: {train: a.csv, dev: [b.csv, c.csv]}, delimiter: tab, missing_values: -999}
input: {path: a.csv, header: false, columns: [x, 2], delimiter: ;}
features: [x, y]
features: {x: , y: {scale: }}
features: {x: {from: {first: c0, last: c3}, shape: 4, dtype: uint8, fill: 0}}
features: {x: {from: [a, b], shape: [2, 1], fill: mean, flag_missing: true}}
features: {x: {encode: one_hot, vocabulary: [no, 010, a], oov_buckets: 0}}
features: {x: {encode: positional, alphabet: {a: 1}, positions: 4, stop: ' '}}
output: {path: out, compression: gzip, shard_mb: 0.5}
sequence:
sequence: {series_by: s, order_by: t, max_gap: 5}
sequence: {order_by: [t, {column: u, dtype: string}]}
split: {by: time, fractions: {train: 0.8, eval: 0.2}}
targets: {y: {feature: x}}
windows: {batch_size: 2, time_depth: 3, end: wrap, count: {train: 4}, inter_cursor_space: 5}
bad_rows: {max: 0.1}
preprocessing_fn: mine.py:extra
""".strip().splitlines()

INVALID = """
window: {batch_size: 2, time_depth: 3}
input: []
input: {format: csv}
input: {path: a.csv, delimiter: ab}
input: {path: {a/b: a.csv}}
features: {}
features: []
features: {reset: {}}
features: {x: {scal: z_score}}
features: {x: {scale: zscore}}
features: {x: {shape: [0]}}
features: {x: {from: {first: a}}}
features: {x: {encode: positional, alphabet: ab}}
output: {path: out, compression: zip}
sequence: {order_by: {name: t}}
split: {by: time}
split: {by: row, fractions: {eval: 1}}
targets: {y: {shift: 1}}
windows: {batch_size: 0, time_depth: 3}
windows: {batch_size: 2}
preprocessing_fn: extra
""".strip().splitlines()


@pytest.fixture(scope="module")
def validator():
    schema = json.loads(PUBLISHED.read_text())
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


def test_the_published_schema_is_current(capsys):
    assert main(["schema"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed == json.loads(PUBLISHED.read_text()), "beam-jobs schema > docs/job.schema.json"


@pytest.mark.parametrize("line", VALID)
def test_both_accept(validator, line):
    job = SMALLEST | yaml.safe_load(line)
    assert read_job(job).features
    assert list(validator.iter_errors(job)) == []


@pytest.mark.parametrize("line", INVALID)
def test_both_refuse(validator, line):
    job = SMALLEST | yaml.safe_load(line)
    with pytest.raises(JobError):
        read_job(job)
    assert not validator.is_valid(job)


def test_the_output_may_be_left_to_the_command_line(validator):
    assert validator.is_valid({"input": "a.csv", "features": ["x"]})
