"""A week of Seattle's highest temperatures from the four weeks before, in PyTorch.

It trains on the output of examples/forecast.yaml, and needs no TensorFlow:

    python examples/forecaster.py [examples/out/forecast]
"""

import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import DataLoader

import beam_jobs

INPUTS = ("temp_max", "temp_min", "precipitation")
Batch = dict[str, torch.Tensor]


class Forecaster(torch.nn.Module):
    """Linear in the context, and in the season of each day to come."""

    def __init__(self, context: int, horizon: int) -> None:
        super().__init__()
        self.past = torch.nn.Linear(context * len(INPUTS), horizon)
        self.season = torch.nn.Linear(2, 1)

    def forward(self, batch: Batch) -> torch.Tensor:
        past = torch.cat([batch[name] for name in INPUTS], dim=1)
        return self.past(past) + self.season(batch["future_season"])[..., 0]


def train(path: str, epochs: int = 20) -> Forecaster:
    data = beam_jobs.open(path, "train")
    torch.manual_seed(0)
    model = Forecaster(len(data[0]["temp_max"]), len(data[0]["future_temp_max"]))
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01, weight_decay=0.5)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs)
    for epoch in range(epochs):
        for batch in DataLoader(data.batches(64, shuffle=0, epoch=epoch), batch_size=None):
            errors = model(batch) - batch["future_temp_max"]
            optimizer.zero_grad()
            errors[batch["future_valid"]].square().mean().backward()
            optimizer.step()
        schedule.step()
    return model


def repeat_last(batch: Batch) -> torch.Tensor:
    return batch["temp_max"][:, -1:].expand_as(batch["future_temp_max"])


def mean_error(path: str, predict: Callable[[Batch], torch.Tensor]) -> float:
    """On the evaluation split, in degrees."""
    data, errors = beam_jobs.open(path, "eval"), []
    for batch in DataLoader(data.batches(256), batch_size=None):
        guess = data.decode("future_temp_max", predict(batch))
        truth = data.decode("future_temp_max", batch["future_temp_max"])
        errors.append(abs(guess - truth)[batch["future_valid"].numpy()])
    return float(np.concatenate(errors).mean())


def main(path: str) -> None:
    model = train(path)
    print("Mean absolute error over 2015, one to seven days ahead:")
    print(f"  the model:                {mean_error(path, model):.2f} °C")
    print(f"  repeating the last value: {mean_error(path, repeat_last):.2f} °C")
    data = beam_jobs.open(path, "eval")
    latest = {name: torch.from_numpy(values) for name, values in data.latest().items()}
    (week,) = data.decode("future_temp_max", model(latest))
    print("The week after the data ends:", ", ".join(f"{day:.1f}" for day in week), "°C")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else str(Path(__file__).parent / "out" / "forecast"))
