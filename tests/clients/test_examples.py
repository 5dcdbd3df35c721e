import re
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import beam_jobs
from examples import stateful_lstm_torch
from tests.clients.conftest import ROOT

pytestmark = pytest.mark.clients


def figures(example, dataset):
    """Each runs in a process of its own, since JAX's threads would not survive others' forks."""
    command = [sys.executable, ROOT / f"examples/{example}.py", dataset]
    printed = subprocess.check_output(command, text=True)
    return [float(figure) for figure in re.findall(r"\d+\.\d+", printed)]


def test_carried_state_equals_one_pass_over_each_series(datasets):
    model, state, outputs = stateful_lstm_torch.ResettingLSTM(inputs=1), None, {}
    for window in DataLoader(beam_jobs.open(datasets / "windows").batches(), batch_size=None):
        output, state = model(window["level"][..., None], window["reset"], state)
        outputs |= zip(window["example_id"].ravel().tolist(), output.ravel().tolist(), strict=True)

    whole = torch.nn.LSTM(1, model.cell.hidden_size)
    whole.load_state_dict({f"{name}_l0": each for name, each in model.cell.state_dict().items()})
    rows = np.genfromtxt(datasets.parent / "data/series.csv", delimiter=",", skip_header=1)
    for key in np.unique(rows[:, 0]):
        (ids,) = np.nonzero(rows[:, 0] == key)
        expected = model.head(whole(torch.tensor(rows[ids, 1:2], dtype=torch.float32))[0])
        assert [outputs[n] for n in ids] == pytest.approx(expected.ravel().tolist(), abs=1e-5)


@pytest.mark.parametrize(
    ("example", "dataset"), [("stateful_lstm_torch", "weather"), ("forecaster", "forecast")]
)
def test_a_model_beats_repeating_the_last_value(datasets, example, dataset):
    model, repeated, *_ = figures(example, datasets / dataset)
    assert 1 < model < repeated < 4


def test_the_jax_loop_learns_the_digits(datasets):
    assert figures("digits_jax", datasets / "ids")[0] > 88
