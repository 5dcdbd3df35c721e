import json
import re

import numpy as np

import beam_jobs
from examples import character_model


def test_the_character_model_beats_a_guess_and_writes(bundled, capsys):
    character_model.main([str(bundled.out / "characters"), "--epochs", "1", "--steps", "10"])
    report, written = capsys.readouterr().out.split("\n", 1)
    learned, guessed = map(float, re.findall(r"\d+\.\d+", report))
    assert learned < guessed - 1
    assert len(written) > 250


def test_a_chunk_holds_the_next_actions_of_its_own_episode(bundled):
    episodes = list(map(json.loads, (bundled.data / "episodes.jsonl").read_text().splitlines()))
    data = beam_jobs.open(bundled.out / "chunks")
    batch = data[np.arange(len(data))]
    sources = beam_jobs.lookup(bundled.out / "chunks", batch["future_example_id"][:, 0])
    chunks = data.decode("future_action", batch["future_action"])
    for source, chunk, valid in zip(sources, chunks, batch["future_valid"], strict=True):
        left = [step["action"] for step in episodes[source["row"] - 1]["steps"][source["step"] :]]
        np.testing.assert_allclose(chunk, (left + left[-1:] * 8)[:8], atol=1e-4)
        assert valid.sum() == min(len(left), 8)
