"""A linear classifier of digits in JAX, on shuffled batches.

It trains on the output of examples/ids.yaml, and needs no TensorFlow:

    python examples/digits_jax.py [examples/out/ids]
"""

import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import beam_jobs

DIGITS, PIXELS = 10, 28 * 28
Weights = dict[str, jax.Array]


def scores(weights: Weights, images: np.ndarray) -> jax.Array:
    return images.reshape(-1, PIXELS) @ weights["pixels"] + weights["bias"]


def loss(weights: Weights, images: np.ndarray, labels: np.ndarray) -> jax.Array:
    return -(jax.nn.log_softmax(scores(weights, images)) * jax.nn.one_hot(labels, DIGITS)).mean()


@jax.jit
def descend(weights: Weights, images: np.ndarray, labels: np.ndarray) -> Weights:
    slopes = jax.grad(loss)(weights, images, labels)
    return jax.tree.map(lambda weight, slope: weight - 3 * slope, weights, slopes)


def main(path: str, epochs: int = 5) -> None:
    data = beam_jobs.open(path)
    weights = {"pixels": jnp.zeros((PIXELS, DIGITS)), "bias": jnp.zeros(DIGITS)}
    for epoch in range(epochs):
        # With `drop_last` all batches have one shape, so `descend` is compiled once.
        for batch in data.batches(64, shuffle=0, epoch=epoch, drop_last=True):
            weights = descend(weights, batch["image"], batch["label"])
    digits = data[:]
    is_right = np.argmax(scores(weights, digits["image"]), axis=1) == digits["label"]
    print(f"Right on {is_right.mean():.1%} of the {len(data):,} digits that it was trained on.")
    # The ids stay in NumPy: JAX would cut them to 32 bits.
    (wrong,) = beam_jobs.lookup(path, digits["example_id"][~is_right][:1])
    print(f"Wrong on row {wrong['row']:,} of {wrong['file']}, a {wrong['features']['label']}.")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else str(Path(__file__).parent / "out" / "ids"))
