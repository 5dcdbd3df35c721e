"""Real data loaders give the unbroken epoch: in workers, across ranks, and after resuming."""

import json
import os
import subprocess
import sys
from pathlib import Path

import grain
import numpy as np
import pytest
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

import beam_jobs

pytestmark = pytest.mark.clients

OPTIONS = {
    "rows": {"batch_size": 12, "shuffle": 3, "epoch": 1},
    "samples": {"batch_size": 12, "shuffle": 3, "mix_shards": 2, "drop_last": True},
    "windows": {},
}
each_layout = pytest.mark.parametrize("name", [*OPTIONS, "mixture"])


def epoch(datasets, name, **more):
    if name == "mixture":
        mixture = beam_jobs.mix([beam_jobs.open(datasets / "samples")] * 2, {0: [3, 1], 2: [1, 2]})
        return mixture.batches(12, shuffle=3, steps=6, **more)
    return beam_jobs.open(datasets / name).batches(**OPTIONS[name], **more)


def plain(batches):
    return [{name: values.tolist() for name, values in batch.items()} for batch in batches]


@each_layout
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_data_loader_with_workers(datasets, name, method):
    steps = epoch(datasets, name)
    expected = plain(steps)  # so a fork inherits a reader that has been used
    loader = DataLoader(steps, batch_size=None, num_workers=2, multiprocessing_context=method)
    assert len(loader) == len(expected) > 2 and plain(loader) == expected


def test_a_data_loader_that_batches_by_itself(datasets):
    data = beam_jobs.open(datasets / "rows")
    first = next(iter(DataLoader(data, batch_size=5, sampler=[9, 0, 73, 4, 4], num_workers=2)))
    expected = data[[9, 0, 73, 4, 4]]
    assert list(first.pop("note")) == expected.pop("note").tolist()
    assert plain([first]) == plain([expected])


@each_layout
@pytest.mark.parametrize("workers", [0, 2])
def test_a_stateful_data_loader_resumes_at_every_step(datasets, name, workers):
    def loader():
        return StatefulDataLoader(epoch(datasets, name), batch_size=None, num_workers=workers)

    whole, first = plain(epoch(datasets, name)), loader()
    for done, state in enumerate([first.state_dict() for _ in first], 1):
        resumed = loader()
        resumed.load_state_dict(state)
        assert plain(resumed) == whole[done:]


@each_layout
def test_grain_resumes_at_every_step(datasets, name):
    def iterator():
        return iter(grain.MapDataset.source(epoch(datasets, name)).to_iter_dataset())

    whole, first = plain(epoch(datasets, name)), iterator()
    for done, state in enumerate([first.get_state() for _ in first], 1):
        resumed = iterator()
        resumed.set_state(state)
        assert plain(resumed) == whole[done:]


def test_grain_shuffles_and_batches_by_itself(datasets):
    data = beam_jobs.open(datasets / "rows", features=["level"])
    batches = list(grain.MapDataset.source(data).shuffle(seed=0).batch(10))
    assert sorted(np.concatenate([batch["example_id"] for batch in batches])) == list(range(74))
    assert plain(batches) == plain(data[batch["example_id"]] for batch in batches)


def test_two_ranks_go_on_from_any_step_of_one(datasets, tmp_path):
    command = [sys.executable, Path(__file__).with_name("rank.py"), datasets, tmp_path / "store"]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    pipes = {"stdout": subprocess.PIPE, "text": True, "env": os.environ | loopback}
    ranks = [subprocess.Popen([*command, rank, json.dumps(OPTIONS)], **pipes) for rank in "01"]
    try:
        first, second = (json.loads(rank.communicate(timeout=300)[0]) for rank in ranks)
    finally:
        for rank in ranks:
            rank.kill()
    assert first == second
    for name, resumed in first.items():
        whole = [step["example_id"].tolist() for step in epoch(datasets, name)]
        axis = 1 if name == "windows" else 0
        joined = [[np.concatenate(parts, axis).tolist() for parts in steps] for steps in resumed]
        assert joined == [whole[start:] for start in range(len(whole) + 1)]
