"""Whichever request to a store fails, the input is not called damaged."""

import gzip
import io
import itertools

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from beam_jobs import storage
from beam_jobs.errors import JobError
from tests.storage.memory import MemoryStore, _Reader


def hdf5(file, x):
    with h5py.File(file, "w") as opened:
        opened["x"] = x


WRITERS = {
    "parquet": lambda file, x: pq.write_table(pa.table({"x": x}), file),
    "npz": lambda file, x: np.savez(file, x=x),
    "npy": np.save,
    "hdf5": hdf5,
    "jsonl.gz": lambda file, x: file.write(gzip.compress(b'{"x": 1}\n' * len(x))),
}


@pytest.mark.parametrize(
    ("failure", "expected"), [(OSError("503"), storage.StoreError), (PermissionError(), JobError)]
)
@pytest.mark.parametrize("suffix", WRITERS)
def test_each_request_fails_in_turn(read, memory, monkeypatch, suffix, failure, expected):
    file = io.BytesIO()
    WRITERS[suffix](file, np.arange(200))
    storage.write(f"{memory}/x.{suffix}", file.getvalue())
    monkeypatch.setattr(storage, "_READ_AHEAD_BYTES", 1024)

    def fail_in_turn(owner, name):
        original = getattr(owner, name)

        def request(*arguments, **options):
            if next(requests) == failing:
                raise failure
            return original(*arguments, **options)

        monkeypatch.setattr(owner, name, request)

    fail_in_turn(_Reader, "read")
    fail_in_turn(MemoryStore, "find")
    requests, failing = itertools.count(), None
    assert len(read(memory, ["x"])["x"]) == 200
    for failing in range(next(requests)):  # noqa: B007
        requests = itertools.count()
        with pytest.raises(expected, match="the store failed|access is denied"):
            read(memory, ["x"])
