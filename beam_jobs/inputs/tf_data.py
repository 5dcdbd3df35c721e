"""A tf.data.Dataset of dicts as Arrow tables, a batch at a time."""

import logging
import math
import time
from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa

from beam_jobs.errors import JobError
from beam_jobs.inputs.formats.objects import from_numpy
from beam_jobs.inputs.raw import BATCH_BYTES

_MOST_ROWS = 4096
_MOST_RAGGED_ROWS = 64  # whose size is not known beforehand
_MOST_UNCOUNTED_ROWS = 10_000_000  # nothing else tells an endless generator from a long one
_PATIENCE_SECONDS = 30
_ENDLESS_STEPS = (
    "A dataset inside an element never ends, or has more steps than the limit of "
    f"{_MOST_UNCOUNTED_ROWS:,}. Leave out its repeat(), or add take(n)."
)


def tables_of(dataset: Any) -> Iterator[pa.Table]:
    import tensorflow as tf

    if not isinstance(dataset.element_spec, Mapping):
        raise JobError(
            "The elements of a tf.data.Dataset must be dicts. Name their parts, as in "
            "dataset.map(lambda x, y: {'x': x, 'y': y})."
        )
    if _is_endless(dataset):
        raise JobError("The tf.data.Dataset never ends. Leave out repeat(), or add take(n).")
    flat = dataset.map(tf.autograph.experimental.do_not_convert(_flatten))
    options = tf.data.Options()  # fused, a batch would make room for all steps at once, and hang
    options.experimental_optimization.map_and_batch_fusion = False
    flat = flat.with_options(options)
    specs = flat.element_spec.values()
    is_even = all(spec.shape.is_fully_defined() and spec.dtype != tf.string for spec in specs)
    batches = flat.ragged_batch(_rows_at_once(specs) if is_even else _MOST_RAGGED_ROWS)
    tables = (pa.table({name: to_arrow(batch[name]) for name in batch}) for batch in batches)
    must_end = int(dataset.cardinality()) >= 0 or _is_taken(dataset)
    try:
        yield from tables if must_end else _up_to_the_limit(tables)
    except tf.errors.InvalidArgumentError as error:
        raise JobError(f"The tf.data.Dataset failed: {error.message}") from error


def _up_to_the_limit(tables: Iterator[pa.Table]) -> Iterator[pa.Table]:
    """Passes the tables on, and raises once their rows exceed the limit for an unknown length.

    A generator takes many minutes to reach the limit, so the user hears of it sooner.
    """
    rows, warns_at = 0, time.monotonic() + _PATIENCE_SECONDS
    for table in tables:
        if (rows := rows + table.num_rows) > _MOST_UNCOUNTED_ROWS:
            raise JobError(
                f"The tf.data.Dataset has not ended after {_MOST_UNCOUNTED_ROWS:,} rows, the limit "
                "for one of unknown length. Add take(n) as its last step, with any n."
            )
        if time.monotonic() >= warns_at:
            warns_at = math.inf
            logging.getLogger(__name__).warning(
                f"The tf.data.Dataset has given {rows:,} rows so far, and its length is unknown. "
                "If it is endless, stop the job and add take(n)."
            )
        yield table


def _rows_at_once(specs: Any) -> int:
    size = sum(spec.shape.num_elements() * spec.dtype.size for spec in specs)
    return int(min(max(BATCH_BYTES // max(size, 1), 1), _MOST_ROWS))


def _is_taken(dataset: Any) -> bool:
    return "Take" in type(dataset).__name__


def _is_endless(dataset: Any) -> bool:
    """Whether a dataset is known to be endless, by its own cardinality or that of its inputs.

    TensorFlow forgets that a dataset is endless once it is filtered or unbatched.
    """
    import tensorflow as tf

    count = int(dataset.cardinality())
    if count != tf.data.UNKNOWN_CARDINALITY or _is_taken(dataset):
        return bool(count == tf.data.INFINITE_CARDINALITY)
    sources = dataset._inputs()
    return bool(sources) and all(map(_is_endless, sources))


def _flatten(element: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """Nested fields get dotted names, and an inner dataset, as of an episode's steps, is lists."""
    import tensorflow as tf

    flat: dict[str, Any] = {}
    for key, value in element.items():
        name = f"{prefix}{key}"
        if isinstance(value, tf.data.Dataset):
            value = _all_steps(value)
        if isinstance(value, Mapping):
            flat |= _flatten(value, f"{name}.")
        elif isinstance(value, tf.Tensor | tf.RaggedTensor) and value.shape.rank is not None:
            if not value.dtype.is_complex and 0 not in value.shape:  # of which no feature is made
                flat[name] = value
        else:
            raise JobError(
                f"{name!r} in the tf.data.Dataset must be a dense or ragged tensor of known rank. "
                "In a map(), make it one, or a dict of such, or leave it out."
            )
    return flat


def _all_steps(steps: Any) -> Any:
    """All steps of an inner dataset as one batch.

    This runs in the graph, where a guard can only be an assertion.
    """
    import tensorflow as tf

    tf.debugging.Assert(steps.cardinality() != tf.data.INFINITE_CARDINALITY, [_ENDLESS_STEPS])
    batches = steps.ragged_batch(_MOST_UNCOUNTED_ROWS + 1)  # none if there are no steps
    empty = tf.data.Dataset.from_tensors(tf.nest.map_structure(_empty, batches.element_spec))
    batch = batches.concatenate(empty).take(1).get_single_element()
    for values in tf.nest.flatten(batch)[:1]:
        tf.debugging.Assert(tf.shape(values)[0] <= _MOST_UNCOUNTED_ROWS, [_ENDLESS_STEPS])
    return batch


def _empty(spec: Any) -> Any:
    import tensorflow as tf

    dense = tf.zeros([size or 0 for size in spec.shape], spec.dtype)
    if not isinstance(spec, tf.RaggedTensorSpec):
        return dense
    values = tf.zeros([0, *dense.shape[spec.ragged_rank + 1 :]], spec.dtype)
    splits = [tf.zeros([1], spec.row_splits_dtype)] * spec.ragged_rank
    return tf.RaggedTensor.from_nested_row_splits(values, splits, validate=False)


def to_arrow(values: Any) -> pa.Array:
    if hasattr(values, "row_splits"):
        return pa.LargeListArray.from_arrays(values.row_splits.numpy(), to_arrow(values.values))
    array = values.numpy()
    if array.dtype.kind not in "biufO":  # such as bfloat16
        array = array.astype(float)
    return from_numpy(array, pa.large_binary() if array.dtype.hasobject else None)
