import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

from beam_jobs.errors import DataError
from beam_jobs.inputs.values.tensors import tensor_form
from beam_jobs.transforms.encodings import decoding
from beam_jobs.transforms.encodings.specs import TENSOR_TYPES


def packed(values, dtype="float32"):
    return tf.io.serialize_tensor(np.asarray(values, dtype)).numpy()


@pytest.fixture
def read_tensors(read, tmp_path):
    def read_tensors(cells, **keys):
        pq.write_table(pa.table({"x": cells}), tmp_path / "a.parquet")
        return read(tmp_path, {"x": {"decode": "tensor", **keys}})

    return read_tensors


@pytest.mark.parametrize("shape", [(), (1,), (2, 3), (200, 1, 130)])
def test_forms(shape):
    for dtype in TENSOR_TYPES.values():
        data = packed(np.ones(shape), dtype)
        assert tensor_form(data) == (dtype, shape) and tensor_form(data[:-1]) is None


def test_every_type_reads_as_serving_decodes_it(read_tensors):
    values = [[1, 0, 1], [0, 0, 1]]
    cells = [packed(values, dtype) for dtype in TENSOR_TYPES.values()]
    result = read_tensors(cells)
    assert result.source.columns[0].shape == (2, 3)
    assert result["x"] == [[1, 0, 1, 0, 0, 1]] * len(cells) and not result.bad
    served = tf.function(lambda x: decoding.decode(x, "tensor", "float32", (2, 3)), autograph=False)
    assert served(tf.constant(cells)).numpy().tolist() == [values] * len(cells)
    with pytest.raises(tf.errors.InvalidArgumentError, match="shape"):
        served(tf.constant([packed(np.ones((3, 2)))]))


def test_bad_rows(read_tensors):
    cells = [
        packed([[1, 2]]),
        packed([[1], [2]]),
        packed([[1.5, 2]]),
        packed([[300, 2]], "int64"),
        tf.io.serialize_tensor([["a", "b"]]).numpy(),
        b"x",
        None,
        packed([3, 4]),
    ]
    result = read_tensors(cells, dtype="uint8", shape=[1, 2])
    assert result.good("x") == [[1, 2], [3, 4]]
    words = [
        "shape [2, 1]",
        "cannot hold",
        "cannot hold",
        "not a tensor",
        "not a tensor",
        "missing",
    ]
    assert [word in result.reason(row) for row, word in enumerate(words, 1)] == [True] * 6
    with pytest.raises(DataError, match="holds no tensor"):
        read_tensors([b"abcd"])
