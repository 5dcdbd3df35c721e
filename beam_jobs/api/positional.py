"""The job's positional encoder by itself, for one's own `map`. It needs TensorFlow, but no Beam."""

from collections.abc import Mapping, Sequence
from typing import Any

import pydantic
import tensorflow as tf

from beam_jobs.config import Feature
from beam_jobs.errors import JobError
from beam_jobs.transforms.encodings.positional import Positional
from beam_jobs.transforms.encodings.positional_graph import encode, encode_one


@tf.autograph.experimental.do_not_convert
def positional(
    strings: Any,
    alphabet: str | Mapping[str, int],
    positions: int,
    depth: int | None = None,
    *,
    skips: str = "digits",
    row_separator: str | None = None,
    row_width: int | None = None,
    stop: str | None = None,
    shape: int | Sequence[int] | None = None,
) -> tf.Tensor:
    """Strings of any shape to float32 one-hots, `[..., positions, depth]` or `[..., *shape]`.

    The arguments are the keys of `encode: positional` in a job file. A string that breaks them
    raises `tf.errors.InvalidArgumentError`, which shows it. In a `Dataset`, batch before you map:
    that is many times faster.

    >>> tf.where(positional("a1b", alphabet="ab", positions=4)).numpy().tolist()
    [[0, 0], [2, 1]]
    """
    keys = {
        "encode": Positional.encode,
        "alphabet": dict(alphabet) if isinstance(alphabet, Mapping) else alphabet,
        "positions": positions,
        "depth": depth,
        "skips": skips,
        "row_separator": row_separator,
        "row_width": row_width,
        "stop": stop,
        "shape": shape,
    }
    try:
        spec = Feature.model_validate(keys).encoding
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        problem = first["msg"].removeprefix("Value error, ")
        raise JobError(": ".join(["positional", *map(str, first["loc"][:1]), problem])) from None
    assert spec.grammar
    text = tf.convert_to_tensor(strings, dtype_hint=tf.string)
    if text.dtype != tf.string:
        raise JobError(f"positional: `strings` must be text, not {text.dtype.name}.")
    if text.shape.rank == 0:
        return tf.reshape(
            spec.expand(encode_one(text, spec.grammar, "positional")), spec.loaded_shape
        )
    one_hots = spec.expand(encode(tf.reshape(text, [-1]), spec.grammar, "positional"))
    result = tf.reshape(one_hots, tf.concat([tf.shape(text), spec.loaded_shape], 0))
    return tf.ensure_shape(result, text.shape.concatenate(spec.loaded_shape))
