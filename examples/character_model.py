"""A GRU that learns to write like Python's manual, and carries its state from window to window.

Run ./run_local.sh first, for examples/out/characters.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import beam_jobs


def batches(path: Path, split: str) -> tf.data.Dataset:
    """`(x, y, sample_weight)`. A window is already a batch: neither batch nor shuffle these."""

    def to_batch(window: dict[str, tf.Tensor]) -> tuple[tf.Tensor, ...]:
        # Padding has an index past the vocabulary, which no layer takes. Its weight is 0.
        x, y = (tf.where(window["valid"], window[name], 0) for name in ("token", "next_token"))
        return x, y, tf.cast(window["valid"], tf.float32)

    return beam_jobs.load(path, split, batch_major=True).map(to_batch)


def build_model(lanes: int, characters: int) -> keras.Model:
    model = keras.Sequential(
        [
            keras.Input(batch_shape=(lanes, None), dtype="int64"),
            keras.layers.Embedding(characters, 32),
            keras.layers.GRU(128, stateful=True, return_sequences=True, name="memory"),
            keras.layers.Dense(characters),
        ]
    )
    loss = keras.losses.SparseCategoricalCrossentropy(
        from_logits=True, reduction="mean_with_sample_weight"
    )
    model.compile(keras.optimizers.Adam(1e-2), loss)
    return model


def write(model: keras.Model, start: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Lets each lane go on from the tokens `start`, by drawing one character at a time."""
    random, tokens, written = np.random.default_rng(seed), start, []
    model.get_layer("memory").reset_state()
    for _ in range(count):
        scores = model.predict_on_batch(tokens)[:, -1]
        tokens = (2 * scores + random.gumbel(size=scores.shape)).argmax(-1)[:, None]
        written.append(tokens)
    return np.concatenate(written, axis=1)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default = Path(__file__).parent / "out/characters"
    parser.add_argument("dataset", nargs="?", type=Path, default=default)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--steps", type=int, default=-1, help="per epoch; all by default")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args(argv)
    path = arguments.dataset
    if not (path / "manifest.json").exists():
        parser.error(f"{path} holds no dataset; run ./run_local.sh first")

    keras.utils.set_random_seed(arguments.seed)
    data = beam_jobs.open(path, "eval", batch_major=True)
    start = data[0]["token"]
    characters = beam_jobs.describe(path).features["token"].stored.depth
    assert characters
    model = build_model(len(start), characters)
    # The text is one series, so only a lane's first cell is a reset. With many documents, clear
    # the state wherever `reset` is true, as stateful_lstm.py does.
    for epoch in range(1, arguments.epochs + 1):
        model.get_layer("memory").reset_state()
        model.fit(batches(path, "train").take(arguments.steps), shuffle=False, verbose=0)
        model.get_layer("memory").reset_state()
        bits = model.evaluate(batches(path, "eval"), verbose=0) / np.log(2)
        print(
            f"Epoch {epoch}: {bits:.2f} bits per character; a guess takes {np.log2(characters):.2f}"
        )
    print("".join(data.decode("token", write(model, start, 300, arguments.seed)[0])))


if __name__ == "__main__":
    main()
