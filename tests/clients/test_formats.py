"""Files and frames as the libraries that people use really make them."""

import datetime
import sys

import h5py
import hdf5plugin
import netCDF4
import numpy as np
import polars as pl
import pytest

import beam_jobs
from tests.clients.test_installing import run

pytestmark = pytest.mark.clients


def written(job, folder, **options):
    beam_jobs.run(job | {"output": folder / "out"}, **options)
    data = beam_jobs.open(folder / "out")
    return {name: [row[name].tolist() for row in data] for name in job["features"]}


def test_netcdf_reads_as_its_own_library_reads_it(tmp_path):
    with netCDF4.Dataset(path := tmp_path / "a.nc", "w") as file:
        file.createDimension("time", None)
        file.createDimension("place", 2)
        time = file.createVariable("time", "f8", ["time"])
        time.units, time[:] = "days since 1970-1-1 12:00:00", [0, 0.5, 1, 1.5]
        packed = file.createVariable("packed", "i2", ["time"], fill_value=-32767, zlib=True)
        packed.scale_factor, packed.add_offset, packed.valid_max = 0.25, 280.0, np.int16(99)
        packed[:] = np.ma.masked_equal([281.5, 279, 0, 999], 0)
        file.createVariable("unfinished", "f4", ["time", "place"])[::3] = 7
    names = ["packed", "unfinished"]
    with netCDF4.Dataset(path) as file:
        expected = {name: file[name][:].filled(-1).tolist() for name in names}
    features = dict.fromkeys(names, {"fill": -1}) | {"time": {"dtype": "timestamp"}}
    found = written({"input": path, "features": features}, tmp_path)
    half_day = datetime.timedelta(hours=12) // datetime.timedelta(microseconds=1)
    assert found == expected | {"time": [n * half_day for n in range(1, 5)]}
    assert "packed" in beam_jobs.init(path)["features"]


def test_hdf5_plugins_need_no_import_by_the_user(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", data=np.arange(1000.0), **hdf5plugin.Zstd())
    assert " x" in run(sys.executable, "-m", "beam_jobs", "init", tmp_path / "a.h5")


@pytest.mark.parametrize("form", ["frame", "columns", "file"])
def test_polars(tmp_path, form):
    frame = pl.DataFrame(
        {
            "big": [2**60 + 1, None],
            "kind": pl.Series(["a", "b"], dtype=pl.Categorical),
            "size": pl.Series(["l", "s"], dtype=pl.Enum(["s", "l"])),
            "unused": pl.Series([["a"], []], dtype=pl.List(pl.Categorical)),
        }
    )
    frame.write_ipc(tmp_path / "a.arrow")
    index = {"encode": "index", "vocabulary": ["a", "b", "s", "l"]}
    job = {"features": {"big": {"dtype": "int64", "fill": 0}, "kind": index, "size": index}}
    data = {"frame": frame, "columns": frame.to_dict()}.get(form)
    found = written(
        job | ({"input": tmp_path / "a.arrow"} if data is None else {}), tmp_path, data=data
    )
    assert found == {"big": [2**60 + 1, 0], "kind": [0, 1], "size": [3, 2]}
