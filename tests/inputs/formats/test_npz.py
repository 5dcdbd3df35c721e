import os

import numpy as np
import pytest

from beam_jobs.errors import DataError, JobError


@pytest.fixture
def npz(tmp_path):
    def npz(**arrays):
        np.savez(tmp_path / "data.npz", **arrays)
        return tmp_path / "data.npz"

    return npz


class Trap:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_odd_arrays_matter_only_when_used(read, npz, tmp_path):
    trap = np.array([Trap(tmp_path / "unpickled")] * 3)
    path = npz(x=np.arange(3), y=np.arange(3), short=np.arange(2), one=np.array(1), pickled=trap)
    assert read(path, ["x"])["x"] == [0, 1, 2]
    assert read(path, ["short"])["short"] == [0, 1]
    with pytest.raises(DataError, match="'x' has 3, 'short' has 2"):
        read(path, ["x", "short"])
    with pytest.raises(DataError, match="'pickled' holds pickled objects"):
        read(path, ["pickled"])
    with pytest.raises(JobError, match="Did you mean 'short'"):
        read(path, ["shot"])
    assert not (tmp_path / "unpickled").exists()


@pytest.mark.parametrize("dtype", ["<f2", ">f8", ">i4", "u1"])
@pytest.mark.parametrize("order", "CF")
def test_layouts(read, npz, dtype, order):
    values = np.arange(60).reshape(10, 2, 3)
    result = read(npz(x=values.astype(dtype, order=order)), ["x"], batch_bytes=100)
    assert result.source.columns[0].shape == (2, 3)
    assert result["x"] == values.reshape(10, 6).tolist()


def test_text_and_times(read, npz):
    path = npz(s=["é", ""], b=[b"a\0b", b"c"], t=np.array(["1970-01-02", "NaT"], "datetime64[h]"))
    text = {"dtype": "string"}
    result = read(path, {"s": text, "b": text, "t": {"dtype": "timestamp", "fill": "0"}})
    assert (result["s"], result["b"]) == (["é".encode(), b""], [b"a\0b", b"c"])
    assert result["t"] == [86_400_000_000, None]


def test_damage(read, npz, write):
    data = npz(x=np.arange(100_000)).read_bytes()
    for damaged in (data[:-6], data[:700_000] + b"oops" + data[700_004:]):
        with pytest.raises(DataError, match="a.npz is cut, damaged"):
            read(write(damaged, "a.npz"), ["x"])


def test_real_episodes(read, shared_data):
    path = shared_data / "expert_cartpole.npz"
    result = read(path, ["obs"], sequence={"starts_when": "episode_starts"})
    assert sum(result["start"]) == 100
    np.testing.assert_array_equal(result["obs"], np.load(path)["obs"].astype(np.float32))


def test_single_values_repeat_and_trim_cuts(read, npz):
    path = npz(obs=np.arange(4), action=np.arange(3), task=np.array("lift"))
    result = read(path, {"obs": {}, "action": {}, "task": {"dtype": "string"}}, trim=True)
    assert result["obs"] == result["action"] == [0, 1, 2] and result["task"] == [b"lift"] * 3


def test_an_npy_file_is_one_column(read, write, tmp_path):
    np.save(tmp_path / "obs.npy", np.asfortranarray([[1, 2], [3, 4]]))
    for name, options in [("array", {}), ("obs", {}), ("x", {"columns": ["x"]})]:
        assert read(tmp_path, [name], **options)[name] == [[1, 2], [3, 4]]
    np.save(tmp_path / "reward.npy", np.ones((2, 2)))
    with pytest.raises(DataError, match="reward.npy has no column 'obs'"):
        read(tmp_path, ["obs"])
    with pytest.raises(DataError, match="cut.npy is cut"):
        read(write((tmp_path / "reward.npy").read_bytes()[:-1], "cut.npy"), ["array"])


def test_a_key_of_another_format_gets_a_warning(read, npz):
    (warning,) = read(npz(x=[1]), ["x"], delimiter=";").warnings
    assert warning.startswith("input.delimiter has no effect")


def test_a_flipped_bit_shows_in_an_array_that_trim_cuts(read, npz, write):
    content = bytearray(npz(x=np.full(100_000, 7.0), y=np.zeros(50_000)).read_bytes())
    content[content.index(np.float64(7).tobytes()) + 6] ^= 1
    with pytest.raises(DataError, match="damaged.*CRC"):
        read(write(bytes(content), "flipped.npz"), ["x", "y"], trim=True)
