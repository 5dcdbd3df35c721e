"""The examples whose rows hold sequences, a text and episodes: their inputs, and their views."""

import json
from collections.abc import Iterator
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np

import beam_jobs

EPISODES = 40
_GOALS = {"lean left": -0.5, "stand": 0.0, "lean right": 0.5}
_SECONDS = 0.1


def write_inputs(folder: Path) -> None:
    (folder / "python-reference.txt").write_bytes("\n".join(topics.values()).encode())
    lines = (json.dumps(episode) + "\n" for episode in _episodes())
    (folder / "episodes.jsonl").write_text("".join(lines))


def _episodes() -> Iterator[dict[str, Any]]:
    """A controller brings a pendulum to the angle that its task names, and then stops."""
    random = np.random.default_rng(0)
    for _ in range(EPISODES):
        task = str(random.choice(list(_GOALS)))
        angle, speed, steps = random.uniform(-2, 2), 1.0, []
        while abs(angle - _GOALS[task]) + abs(speed) > 0.05:
            torque = 6 * (_GOALS[task] - angle) - 3 * speed + np.sin(angle)
            steps.append({"observation": {"angle": angle, "speed": speed}, "action": torque})
            speed += (torque - np.sin(angle)) * _SECONDS
            angle += speed * _SECONDS
        yield {"task": task, "steps": steps}


def characters(output: Path) -> Iterator[str]:
    """a text as characters; each lane reads on from one window to the next"""
    data = beam_jobs.open(output, batch_major=True)
    first, second = (data.decode("token", data[number]["token"]) for number in (0, 1))
    for lane in range(3):
        end, start = "".join(first[lane, -28:]), "".join(second[lane, :28])
        yield f"lane {lane}: ...{end!r} then {start!r}..."


def chunks(output: Path) -> Iterator[str]:
    """episodes as samples of two observations and the next eight actions"""
    data = beam_jobs.open(output)
    sample = data[3]
    (source,) = beam_jobs.lookup(output, sample["example_id"][-1])
    task = data.decode("task", sample["task"])[-1]
    yield f"sample 3 of {len(data)}: row {source['row']}, step {source['step']}, task {task!s}"
    for name in ("angle", "future_action"):
        yield f"{name:<14}" + " ".join(f"{value:6.2f}" for value in data.decode(name, sample[name]))
