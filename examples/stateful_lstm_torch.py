"""The stateful LSTM in PyTorch: tomorrow's high, with state carried from window to window.

It trains on the output of examples/weather.yaml, and needs no TensorFlow:

    python examples/stateful_lstm_torch.py [examples/out/weather]
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import DataLoader

import beam_jobs

NUMBERS = ("temp_max", "temp_min", "precipitation", "wind")
Window = dict[str, torch.Tensor]
State = tuple[torch.Tensor, torch.Tensor]


class ResettingLSTM(torch.nn.Module):
    """A series can begin at any step of a window, so the state is cleared step by step."""

    def __init__(self, inputs: int, units: int = 16) -> None:
        super().__init__()
        self.cell, self.head = torch.nn.LSTMCell(inputs, units), torch.nn.Linear(units, 1)

    def forward(
        self, values: torch.Tensor, resets: torch.Tensor, state: State | None
    ) -> tuple[torch.Tensor, State | None]:
        """`values` is `[time, lanes, inputs]`, as a window has it."""
        outputs = []
        for value, reset in zip(values, resets, strict=True):
            keep = ~reset[:, None]
            hidden, memory = self.cell(value, state and (state[0] * keep, state[1] * keep))
            state = hidden, memory
            outputs.append(hidden)
        return self.head(torch.stack(outputs))[..., 0], state


def inputs_of(window: Window) -> torch.Tensor:
    numbers = torch.stack([window[name] for name in NUMBERS], dim=-1)
    return torch.cat([numbers, window["weather"]], dim=-1)


def forecasts(model: ResettingLSTM, path: str, split: str) -> Iterator[tuple[Window, torch.Tensor]]:
    """A window is already a step: it is neither batched nor shuffled."""
    state = None
    for window in DataLoader(beam_jobs.open(path, split).batches(), batch_size=None):
        outputs, state = model(inputs_of(window), window["reset"], state)
        yield window, outputs
        state = state[0].detach(), state[1].detach()  # gradients stop at a window's start


def train(path: str, epochs: int = 20) -> ResettingLSTM:
    torch.manual_seed(0)
    model = ResettingLSTM(len(NUMBERS) + beam_jobs.describe(path).features["weather"].shape[0])
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(epochs):
        for window, outputs in forecasts(model, path, "train"):
            errors = (outputs - window["next_temp_max"]).abs() * window["valid"]
            optimizer.zero_grad()
            (errors.sum() / window["valid"].sum().clamp(min=1)).backward()
            optimizer.step()
    return model


def errors_in_degrees(model: ResettingLSTM, path: str) -> tuple[float, float]:
    """The mean absolute error of the model on eval, and that of repeating today's high."""
    data, errors = beam_jobs.open(path, "eval"), []
    for window, outputs in forecasts(model, path, "eval"):
        guesses = data.decode("next_temp_max", torch.stack([outputs, window["temp_max"]]))
        truth = data.decode("next_temp_max", window["next_temp_max"])
        errors.append(abs(guesses - truth)[:, window["valid"].numpy()])
    forecast, repeated = np.hstack(errors).mean(axis=1)
    return float(forecast), float(repeated)


def main(path: str) -> None:
    forecast, repeated = errors_in_degrees(train(path), path)
    print("Mean absolute error of tomorrow's high on eval, in degrees Celsius:")
    print(f"  LSTM                   {forecast:.2f}")
    print(f"  repeat the last value  {repeated:.2f}")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else str(Path(__file__).parent / "out" / "weather"))
