import io
import subprocess
import sys
import tracemalloc

import h5py
import numpy as np
import pytest
from PIL import Image

from beam_jobs import inputs, limits, storage
from beam_jobs.config import Job
from beam_jobs.errors import DataError, JobError

TEXT = {"dtype": "string"}


@pytest.fixture
def hdf5(tmp_path):
    def hdf5(members, attributes=None, name="data.hdf5"):
        with h5py.File(tmp_path / name, "w") as file:
            for path, value in members.items():
                file[path] = value
            for path, value in (attributes or {}).items():
                owner, _, attribute = path.rpartition("/")
                file[owner or "/"].attrs[attribute] = value
        return tmp_path / name

    return hdf5


def test_an_episode_per_file_with_values_that_repeat(read, hdf5, tmp_path):
    for number, steps in enumerate([2, 3]):
        members = {"obs/qpos": np.arange(2 * steps).reshape(steps, 2), "task": f"tâche {number}"}
        hdf5(members, {"sim": bool(number), "obs/goal": [number, 7]}, f"episode_{number}")
    result = read(tmp_path, {"obs/qpos": {}, "task": TEXT, "sim": {}, "obs/goal": {}})
    assert result["obs/qpos"] == [[0, 1], [2, 3], [0, 1], [2, 3], [4, 5]]
    assert result["task"] == ["tâche 0".encode()] * 2 + ["tâche 1".encode()] * 3
    assert (result["sim"], result["obs/goal"]) == ([0, 0, 1, 1, 1], [[0, 7]] * 2 + [[1, 7]] * 3)
    assert read(tmp_path, ["sim"]).files == [0, 0, 1, 1, 1]


@pytest.mark.parametrize("task_bytes", [None, 3000])
def test_each_group_is_a_series_in_natural_order(read, hdf5, task_bytes):
    members = {f"data/demo_{n}/x": [n] * (n % 3) for n in range(12)} | {"data/total": 5}
    attributes = {f"data/demo_{n}/seed": n for n in range(12)} | {"data/env": "lift", "seed": -1}
    features = {"x": {}, "seed": {}, "env": TEXT}
    result = read(hdf5(members, attributes), features, groups="data/*", task_bytes=task_bytes)
    assert result["x"] == result["seed"] == [n for n in range(12) for _ in range(n % 3)]
    assert result["start"] == [step == 0 for n in range(12) for step in range(n % 3)]
    assert set(result["env"]) == {b"lift"} and (len(result.tasks) > 1) == bool(task_bytes)
    assert inputs.estimate_rows(result.source, result.tasks[0].files) == 12


def test_one_episode_is_shared_out_by_row(read, hdf5):
    path = hdf5({"x": range(1001), "y": range(1000)})
    result = read(path, ["x", "y"], trim=True, task_bytes=3000, batch_bytes=700)
    assert len(result.tasks) > 3 and result["x"] == result["y"] == list(range(1000))


def test_advice_about_groups(read, hdf5):
    path = hdf5({"data/demo_0/x": [1], "data/demo_1/x": [2], "data/demo_2/y": [3]})
    with pytest.raises(JobError, match=r"input.groups: data/demo_\*"):
        read(path, ["x"])
    with pytest.raises(DataError, match="group data/demo_2 has no column 'x'"):
        read(path, ["x"], groups="data/demo_*")
    with pytest.raises(DataError, match="no group that matches.*data/demo_0/x"):
        read(path, ["x"], groups="episodes/*")


def test_unequal_lengths_need_trim(read, hdf5):
    path = hdf5({"e0/obs": [1, 2, 3], "e0/action": [4, 5]})
    with pytest.raises(DataError, match="group e0.*'obs' has 3, 'action' has 2.*input.trim"):
        read(path, ["obs", "action"], groups="*")
    result = read(path, ["obs", "action"], groups="*", trim=True)
    assert (result["obs"], result["action"]) == ([1, 2], [4, 5])


def test_no_other_file_is_read(read, hdf5, write):
    other = str(hdf5({"secret": [9, 9], "group/secret": [9, 9]}, name="other.h5"))
    path = hdf5(
        {
            "x": [1, 2],
            "alias": h5py.SoftLink("/x"),
            "loop": h5py.SoftLink("/loop"),
            "linked": h5py.ExternalLink(other, "/secret"),
            "away": h5py.ExternalLink(other, "/group"),
            "detour": h5py.SoftLink("/away/secret"),
        }
    )
    with h5py.File(path, "a") as file:
        layout = h5py.VirtualLayout((2,), "i8")
        layout[:] = h5py.VirtualSource(other, "secret", (2,))
        file.create_virtual_dataset("virtual", layout)
        file.create_dataset("stored", (2,), "u1", external=[(str(write(b"99", "raw")), 0, 2)])
    assert read(path, ["alias"])["alias"] == [1, 2]
    for name in ("linked", "away/secret", "detour", "virtual", "stored"):
        with pytest.raises(DataError, match=f"data.hdf5: '{name}' .*another file"):
            read(path, ["x", name])
    with pytest.raises(DataError, match="'away' is a link to .*other.h5"):
        read(path, ["secret"], groups="a*")


def test_values_that_were_never_written(read, hdf5):
    with h5py.File(path := hdf5({"x": [1]}), "a") as file:
        file.create_dataset("y", (10**12,), "f4", chunks=(100,))
    with pytest.raises(DataError, match="never written"):
        read(path, ["y"])


def test_an_array_that_the_job_does_not_use_is_not_read(read, hdf5):
    with h5py.File(path := hdf5({"x": [1]}), "a") as file:
        broken = file.create_dataset("y", (1,), "i8", compression="gzip")
        broken.id.write_direct_chunk((0,), b"no gzip")
    assert read(path, ["x"])["x"] == [1]
    with pytest.raises(DataError, match="damaged"):
        read(path, ["y"])


def test_text_lists_and_images_of_varying_length(read, hdf5):
    png = io.BytesIO()
    Image.new("L", (2, 1), 5).save(png, "PNG")
    with h5py.File(path := hdf5({"word": ["a", "bé"]}), "a") as file:
        frames = file.create_dataset("frame", (2,), h5py.vlen_dtype(np.uint8))
        frames[0] = frames[1] = np.frombuffer(png.getvalue(), np.uint8)
        seen = file.create_dataset("seen", (2,), h5py.vlen_dtype(np.int32))
        seen[0], seen[1] = [1], [2, 3]
    result = read(path, {"word": TEXT, "frame": {"decode": "image"}, "seen": {"max_length": 1}})
    assert (result["word"], result["frame"]) == ([b"a", "bé".encode()], [[5, 5]] * 2)
    assert result["seen"] == [[1], [2]]


def test_a_cut_file(read, hdf5, write):
    with pytest.raises(DataError, match="a.h5 is cut, damaged or not HDF5"):
        read(write(hdf5({"x": range(1000)}).read_bytes()[:-100], "a.h5"), ["x"])


def test_in_an_object_store(read, hdf5, memory):
    storage.write(f"{memory}/a", hdf5({"x": [1, 2]}).read_bytes())
    assert read(memory, ["x"])["x"] == [1, 2]


def test_a_long_episode_is_read_in_bounded_memory(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        frames = file.create_dataset(
            "x", (100_000, 32, 32), "u1", chunks=(6000, 8, 32), compression="lzf"
        )
        frames[:] = np.zeros(frames.shape, np.uint8)
        frames[-1] = 3
    features = {"x": {"dtype": "uint8"}}
    job = Job.model_validate({"input": str(tmp_path), "features": features, "output": "unused"})
    files = inputs.find_files(job.input)
    source = inputs.open_source(job, files)
    (task,) = inputs.plan_tasks(source, files)
    tracemalloc.start()
    try:
        sums = [b.table[0].chunk(0).values.sum().as_py() for b in inputs.read_task(source, task)]
        assert tracemalloc.get_traced_memory()[1] < 50 * limits.MIB  # of 100 MB in the file
    finally:
        tracemalloc.stop()
    assert sum(sums) == sums[-1] == 3 * 32 * 32


def test_chunks_that_were_never_written_are_no_rows(read, hdf5):
    with h5py.File(path := hdf5({"short": [1, 2]}), "a") as file:
        file.create_dataset("x", (6, 2), "f4", chunks=(2, 1))[:2] = 5
        file["x"][2:4, 0] = 5
        file.create_dataset("gaps", (4,), "f4", chunks=(2,), fillvalue=np.nan)[:2] = 1
    with pytest.raises(DataError, match="'x' has 6 rows, but some were never written, from row 2"):
        read(path, ["x"])
    assert read(path, ["x", "short"], trim=True)["x"] == [[5, 5]] * 2
    assert read(path, {"gaps": {"fill": 0}})["gaps"] == [1, 1, None, None]


@pytest.mark.parametrize("options", [{"mode": "r"}, {"mode": "a"}, {"mode": "r", "locking": False}])
def test_a_file_that_this_process_has_open(read, hdf5, options):
    with h5py.File(path := hdf5({"x": [1, 2]}), **options) as file:
        assert read(path, ["x"])["x"] == file["x"][:].tolist() == [1, 2]


def test_a_file_that_another_process_is_writing(read, hdf5):
    path = hdf5({"x": [1, 2]})
    program = f"import h5py; file = h5py.File('{path}', 'a'); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as writer:
        writer.stdout.readline()
        with pytest.raises(JobError, match="open for writing"):
            read(path, ["x"])
        writer.communicate(b"\n")


def test_a_filter_that_is_not_installed_is_named(read, hdf5):
    with h5py.File(path := hdf5({"y": [1]}), "a") as file:
        x = file.create_dataset("x", (1,), "i8", compression=300, allow_unknown_filter=True)
        x.id.write_direct_chunk((0,), b"packed")
    with pytest.raises(DataError, match="'x' is compressed by a plug-in.*pip install hdf5plugin"):
        read(path, ["x"])


def test_packed_numbers_and_times_mean_what_their_attributes_say(read, hdf5):
    members = {"t": np.int16([150, -100, -32767, 500]), "rain": [1, -9999.0, 2, 3], "at": range(4)}
    attributes = {"t/scale_factor": [0.01], "t/add_offset": [280.0], "t/_FillValue": [-32767]}
    attributes |= {"rain/missing_value": -9999.0, "at/units": "hours since 1970-01-02 00:00:0.0"}
    features = {"t": {"fill": 0}, "rain": {"fill": 0}, "at": {"dtype": "timestamp"}}
    result = read(path := hdf5(members, attributes), features)
    assert (result["t"], result["rain"]) == ([281.5, 279, None, 285], [1, None, 2, 3])
    assert result["at"] == [hour * 3600 * 10**6 for hour in range(24, 28)]
    assert read(path, ["at"])["at"] == [0, 1, 2, 3]
    with pytest.raises(DataError, match="360_day calendar"):
        read(hdf5(members, attributes | {"at/calendar": "360_day"}), features)


@pytest.mark.parametrize("task_bytes", [None, 3000])
def test_each_split_may_have_its_own_groups(read, hdf5, task_bytes):
    members = {f"data/demo_{n}/x": [n, n] for n in (1, 2, 3, 10)}
    members |= {"mask/train": np.bytes_(["demo_10", "demo_2"]), "mask/lost": ["demo_1", "demo_7"]}
    path, groups = hdf5(members), {"eval": "data/demo_[13]", "train": "mask/train"}
    result = read(path, ["x"], groups=groups, task_bytes=task_bytes)
    splits = {file.number: file.split for task in result.tasks for file in task.files}
    assert result["x"] == [2, 2, 10, 10, 1, 1, 3, 3]
    assert [splits[number] for number in result.files] == ["train"] * 4 + ["eval"] * 4
    with pytest.raises(DataError, match="puts data/demo_2 into both train and eval"):
        read(path, ["x"], groups=groups | {"eval": "data/*"})
    with pytest.raises(DataError, match="lists data/demo_7, but there is no such group"):
        read(path, ["x"], groups="mask/lost")
