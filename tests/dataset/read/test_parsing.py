"""The parser, against records from protobuf's own encoder."""

import numpy as np
import pytest
import tensorflow as tf

from beam_jobs.dataset.manifest import Feature, Stored
from beam_jobs.dataset.records import parsing
from beam_jobs.dataset.records.parsing import expand


def field(content):
    """A length-delimited field 1."""
    return tf.train.BytesList(value=[content]).SerializeToString()


def record(entries):
    """Entry by entry, since protobuf would choose their order."""
    parts = []
    for name, (dtype, values) in entries.items():
        kind = {"float32": "float_list", "int64": "int64_list"}.get(dtype, "bytes_list")
        listed = dtype in ("float32", "int64", "string")
        value = values.ravel().tolist() if listed else [values.tobytes()]
        parts.append(tf.train.Features(feature={name: {kind: {"value": value}}}))
    return field(b"".join(part.SerializeToString() for part in parts))


def parse(entries, records, **options):
    bounds = np.cumsum([0, *map(len, records)])
    data = np.frombuffer(b"".join(records) + bytes(64), np.uint8)
    stored = {name: Stored(*each) for name, each in entries.items()}
    return parsing.parse(parsing.Held(data, bounds[:-1], bounds[1:]), stored, stored, **options)


def draw(random, dtype, shape):
    if dtype == "string":
        sizes = random.choice([0, 1, 5, 127, 128, 17_000], shape, p=[0.2] * 4 + [0.19, 0.01])
        return np.array([random.bytes(size) for size in sizes.flat], object).reshape(shape)
    if dtype == "int64":
        shifts = random.integers(random.choice([0, 45, 56]), 64, shape)
        return random.integers(random.choice([-(2**63), 0]), 2**63, shape) >> shifts
    return (random.random(shape) * 255).astype(dtype)


@pytest.mark.parametrize("seed", range(40))
def test_random_records_parse_to_their_values(seed):
    random = np.random.default_rng(seed)
    dtypes = ["float32", "int64", "int64", "string", "uint8", "uint16", "int32", "float64"]
    cells, count = [(), (3, 4)][seed % 2], random.integers(1, 9)
    entries = {
        "é" * random.choice([0, 70]) + str(n): (str(dtype), cells + [(), (2,), (40,)][n % 3])
        for n, dtype in enumerate(random.choice(dtypes, 6))
    }
    values = {n: draw(random, dtype, (count, *shape)) for n, (dtype, shape) in entries.items()}
    records = [
        record({name: (entries[name][0], each[n, ...]) for name, each in values.items()})
        for n in range(count)
    ]
    lanes = slice(2, 4) if seed % 4 == 1 else None
    parsed = parse(dict(reversed(entries.items())), records, lanes=lanes)
    for name, each in values.items():
        assert parsed[name].dtype == each.dtype and parsed[name].flags.writeable
        assert parsed[name].tolist() == (each[:, :, lanes] if lanes else each).tolist()


GOOD = {"a": ("int64", np.array([1, 300])), "b": ("string", np.array([b"x"], object))}


@pytest.mark.parametrize("place", [0, 1])
@pytest.mark.parametrize(
    "odd",
    [
        {"a": GOOD["a"]},
        GOOD | {"c": GOOD["a"]},
        {"z": GOOD["a"], "b": GOOD["b"]},
        GOOD | {"a": ("int64", np.array([300]))},
        GOOD | {"a": ("int64", np.array([1, 2, 3]))},
        GOOD | {"a": ("uint8", np.array([1, 2], np.uint8))},
        GOOD | {"b": ("string", np.array([b"x", b"y"], object))},
    ],
)
def test_a_record_with_other_entries_is_refused(odd, place):
    records = [record(GOOD)]
    records.insert(place, record(odd))
    with pytest.raises(ValueError, match="other features|values of"):
        parse({"a": ("int64", (2,)), "b": ("string", (1,))}, records)


@pytest.mark.parametrize("depth", [3, 500])
def test_one_hots_expand_as_in_tensorflow(depth):
    stored = np.array([[0, depth], [depth - 1, 1]])
    feature = Feature("float32", (2, depth), Stored("int64", (2,), depth), "one_hot")
    assert (expand(stored, feature) == tf.one_hot(stored, depth).numpy()).all()
