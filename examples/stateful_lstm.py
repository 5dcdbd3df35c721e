"""A stateful LSTM that forecasts tomorrow's high, and carries its state from window to window.

Run ./run_local.sh first, for examples/out/weather.
"""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import beam_jobs

NUMBERS = ("temp_max", "temp_min", "precipitation", "wind")


class ResettingCell(keras.layers.LSTMCell):
    """Takes `reset` as its last input channel, and clears that lane's state before the step.

    A series can begin at any step of a window, so `reset_state()` between batches is not enough.
    """

    def build(self, input_shape: tuple[int, ...]) -> None:
        super().build((*input_shape[:-1], input_shape[-1] - 1))

    def call(self, inputs: tf.Tensor, states: Sequence[tf.Tensor], training: bool = False) -> Any:
        values, keep = inputs[:, :-1], 1 - inputs[:, -1:]
        return super().call(values, [state * keep for state in states], training=training)


def batches(path: Path, split: str = "train", start: int = 0) -> tf.data.Dataset:
    """`(x, y, sample_weight)`. A window is already a batch: neither batch nor shuffle these."""

    def to_batch(window: dict[str, tf.Tensor]) -> tuple[Any, ...]:
        numbers = tf.stack([window[name] for name in NUMBERS], axis=-1)
        x = {"values": tf.concat([numbers, window["weather"]], -1), "reset": window["reset"]}
        return x, window["next_temp_max"][..., None], tf.cast(window["valid"], tf.float32)

    return beam_jobs.load(path, split, batch_major=True, start=start).map(to_batch)


def build_model(data: tf.data.Dataset, units: int = 16) -> keras.Model:
    inputs = {
        name: keras.Input(batch_shape=tuple(spec.shape), name=name)
        for name, spec in data.element_spec[0].items()
    }
    steps = keras.ops.concatenate([inputs["values"], inputs["reset"][..., None]], axis=-1)
    lstm = keras.layers.RNN(ResettingCell(units), stateful=True, return_sequences=True, name="lstm")
    model = keras.Model(inputs, keras.layers.Dense(1, name="head")(lstm(steps)))
    # This reduction averages over the valid cells alone.
    loss = keras.losses.MeanAbsoluteError(reduction="mean_with_sample_weight")
    model.compile(keras.optimizers.Adam(1e-2), loss)
    return model


def errors_in_degrees(model: keras.Model, path: Path, split: str) -> tuple[float, float]:
    """The mean absolute error of the model, and that of repeating today's high."""
    forecast, repeated = [], []
    for x, y, weight in batches(path, split).as_numpy_iterator():
        valid, today = weight > 0, x["values"][..., NUMBERS.index("temp_max"), None]
        forecast.extend(np.abs(model.predict_on_batch(x) - y)[valid])
        repeated.extend(np.abs(today - y)[valid])
    statistics = json.loads((path / beam_jobs.describe(path).statistics).read_text())
    (deviation,) = statistics["temp_max"]["deviation"]
    return float(np.mean(forecast) * deviation), float(np.mean(repeated) * deviation)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default = Path(__file__).parent / "out/weather"
    parser.add_argument("dataset", nargs="?", type=Path, default=default)
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args(argv)
    if not (arguments.dataset / "manifest.json").exists():
        parser.error(f"{arguments.dataset} holds no dataset; run ./run_local.sh first")

    keras.utils.set_random_seed(arguments.seed)
    train = batches(arguments.dataset)
    model = build_model(train)
    # Each lane's first cell is a reset, so no state leaks into the next epoch, or into eval.
    model.fit(train, epochs=arguments.epochs, shuffle=False, verbose=2)
    forecast, repeated = errors_in_degrees(model, arguments.dataset, "eval")
    print("Mean absolute error of tomorrow's high on eval, in degrees Celsius:")
    print(f"  LSTM                   {forecast:.2f}")
    print(f"  repeat the last value  {repeated:.2f}")


if __name__ == "__main__":
    main()
