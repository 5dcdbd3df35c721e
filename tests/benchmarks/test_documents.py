import json

import numpy as np
import pytest

import beam_jobs
from benchmarks import peers
from benchmarks.process import ROOT, run_python
from benchmarks.workloads.documents import END, TOKENIZER, documents

_PRINT_GROUPS = """
import json, pathlib, sys
from benchmarks.baselines import hugging_face
print(json.dumps(list(hugging_face.run(*map(pathlib.Path, sys.argv[1:]))["token"])))
"""


@pytest.mark.peers
def test_hugging_face_groups_the_products_samples(tmp_path):
    workload = documents(1)  # one batch for `datasets`, which drops what is left over of each
    source = workload.input_file(tmp_path)
    words = ["?", END, "the", "of", "is", "a"]
    model = {"type": "WordLevel", "unk_token": "?", "vocab": {w: n for n, w in enumerate(words)}}
    content = {"version": "1.0", "model": model, "pre_tokenizer": {"type": "WhitespaceSplit"}}
    source.with_name(TOKENIZER).write_text(json.dumps(content))

    beam_jobs.run(workload.job_file(tmp_path))
    data = beam_jobs.open(workload.output(tmp_path))
    python = peers.python(ROOT / "benchmarks" / "data")
    _, printed = run_python("-c", _PRINT_GROUPS, source, tmp_path / "theirs", python=python)
    assert len(data) > 100
    np.testing.assert_array_equal(json.loads(printed), data[np.arange(len(data))]["token"])
