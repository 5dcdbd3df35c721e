"""A tf.data.Dataset of dicts as Arrow tables, a batch at a time."""

from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa

from beam_jobs.errors import JobError
from beam_jobs.inputs.raw import BATCH_BYTES
from beam_jobs.inputs.readers.objects import from_numpy

_MOST_ROWS = 4096
_MOST_RAGGED_ROWS = 64  # whose size is not known beforehand
_ALL_STEPS = 2**31 - 1
_MOST_UNCOUNTED_ROWS = 10_000_000  # nothing else tells an endless generator from a long one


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
    options = tf.data.Options()  # fused, a batch would make room for `_ALL_STEPS` at once, and hang
    options.experimental_optimization.map_and_batch_fusion = False
    flat = flat.with_options(options)
    specs = flat.element_spec.values()
    is_even = all(spec.shape.is_fully_defined() and spec.dtype != tf.string for spec in specs)
    rows, must_end = 0, int(dataset.cardinality()) >= 0 or _is_taken(dataset)
    for batch in flat.ragged_batch(_rows_at_once(specs) if is_even else _MOST_RAGGED_ROWS):
        table = pa.table({name: to_arrow(values) for name, values in batch.items()})
        if (rows := rows + table.num_rows) > _MOST_UNCOUNTED_ROWS and not must_end:
            raise JobError(
                f"The tf.data.Dataset has not ended after {_MOST_UNCOUNTED_ROWS:,} rows, the limit "
                "for one of unknown length. Add take(n) as its last step, with any n."
            )
        yield table


def _rows_at_once(specs: Any) -> int:
    size = sum(spec.shape.num_elements() * spec.dtype.size for spec in specs)
    return int(min(max(BATCH_BYTES // max(size, 1), 1), _MOST_ROWS))


def _is_taken(dataset: Any) -> bool:
    return "Take" in type(dataset).__name__


def _is_endless(dataset: Any) -> bool:
    """TensorFlow forgets that a dataset is endless once it is filtered or unbatched."""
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
            batches = value.ragged_batch(_ALL_STEPS)  # one, or none if there are no steps
            empty = tf.nest.map_structure(_empty, batches.element_spec)
            batches = batches.concatenate(tf.data.Dataset.from_tensors(empty))
            value = batches.take(1).get_single_element()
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
