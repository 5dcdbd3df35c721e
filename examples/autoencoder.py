"""An autoencoder whose loss knows each example's id, and so can name the worst one.

Run ./run_local.sh first, for examples/out/ids.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import beam_jobs


def batches(path: Path, size: int = 100) -> tf.data.Dataset:
    """`(x, y)` with `y = (image, id)`."""
    rows = beam_jobs.load(path, features=["image"]).batch(size)
    return rows.map(lambda row: (row["image"], (row["image"], row["example_id"])))


class Autoencoder(keras.Model):
    """Keeps a weight and the latest error for each of the ids `first_id` to `next_id - 1`."""

    def __init__(self, first_id: int, next_id: int) -> None:
        super().__init__()
        self.first_id = first_id
        count = (next_id - first_id,)
        self.example_weights = self.add_weight(shape=count, initializer="ones", trainable=False)
        self.example_errors = self.add_weight(shape=count, initializer="zeros", trainable=False)
        self.network = keras.Sequential(
            [
                keras.Input((28, 28)),
                keras.layers.Flatten(),
                keras.layers.Dense(128, activation="relu"),
                keras.layers.Dense(32),
                keras.layers.Dense(128, activation="relu"),
                keras.layers.Dense(28 * 28, activation="sigmoid"),
                keras.layers.Reshape((28, 28)),
            ]
        )

    def call(self, images: tf.Tensor) -> tf.Tensor:
        return self.network(images)

    # Not compile(loss=...), which refuses a tuple y and casts to float32: 2**24 + 1 becomes 2**24.
    def compute_loss(
        self,
        x: Any = None,
        y: Any = None,
        y_pred: Any = None,
        sample_weight: Any = None,
        training: bool = True,
    ) -> tf.Tensor:
        images, ids = y
        slots = ids - self.first_id
        errors = tf.reduce_mean(tf.square(images - y_pred), axis=(1, 2))
        self.example_errors.assign(
            tf.tensor_scatter_nd_update(self.example_errors, slots[:, None], errors)
        )
        return tf.reduce_mean(errors * tf.gather(self.example_weights, slots))

    def ignore(self, ids: Sequence[int]) -> None:
        """Takes these examples out of the loss, without a new dataset."""
        weights = self.example_weights.numpy()
        weights[np.asarray(ids, np.int64) - self.first_id] = 0
        self.example_weights.assign(weights)

    def worst_id(self) -> int:
        counted = self.example_errors.numpy() * self.example_weights.numpy()
        return self.first_id + int(counted.argmax())


def train(path: Path, epochs: int, ignored: Sequence[int] = ()) -> Autoencoder:
    ids = beam_jobs.describe(path).ids
    model = Autoencoder(ids.start, ids.next)
    model.ignore(ignored)
    model.compile(optimizer=keras.optimizers.Adam(3e-3))
    data = batches(path)
    model.fit(data, epochs=epochs, shuffle=False, verbose=2)
    model.evaluate(data, verbose=0)  # so that all errors are those of the final weights
    return model


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", nargs="?", type=Path, default=Path(__file__).parent / "out/ids")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--ignore", type=int, nargs="+", default=[], metavar="ID")
    arguments = parser.parse_args(argv)
    if not (arguments.dataset / "manifest.json").exists():
        parser.error(f"{arguments.dataset} holds no dataset; run ./run_local.sh first")

    keras.utils.set_random_seed(0)
    model = train(arguments.dataset, arguments.epochs, arguments.ignore)
    (worst,) = beam_jobs.lookup(arguments.dataset, model.worst_id())
    errors = model.example_errors.numpy()
    print(
        f"Worst example: id {worst['example_id']}, label {worst['features']['label']}, "
        f"row {worst['row']} of {worst['file']}\n"
        f"Its mean squared error is {errors[worst['example_id'] - model.first_id]:.4f}; "
        f"the average is {errors.mean():.4f}."
    )


if __name__ == "__main__":
    main()
