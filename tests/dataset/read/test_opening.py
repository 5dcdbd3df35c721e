import multiprocessing
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import beam_jobs
from beam_jobs import DataError, JobError
from tests.dataset.conftest import write
from tests.support import ROOT


def plain(batch):
    """For comparing names, dtypes, shapes and values at once."""
    arrays = {name: np.asarray(values) for name, values in batch.items()}
    return {name: (each.dtype, each.shape, each.tolist()) for name, each in arrays.items()}


def ids_of(steps):
    return [step["example_id"].tolist() for step in steps]


@pytest.mark.parametrize("name", ["windows", "shuffled"])
@pytest.mark.parametrize("options", [{}, {"batch_major": True, "features": ["code", "note"]}])
def test_elements_of_every_kind_equal_those_of_load(name, options):
    path = ROOT / "tests/fixtures/format-1" / name
    data = beam_jobs.open(path, **options)
    loaded = list(map(plain, beam_jobs.load(path, **options).as_numpy_iterator()))
    assert [plain(data[n]) for n in range(len(data))] == list(map(plain, data)) == loaded


def test_any_indices_give_the_rows_of_the_input(uneven, uneven_columns):
    data, random = beam_jobs.open(uneven), np.random.default_rng(0)
    assert len(data) == 4000 and len(data.manifest.splits["train"].shards) > 1
    wanted = [17, -1, [7, 3, 7], random.integers(-4000, 4000, (30, 20)), slice(None), np.arange(0)]
    for index in wanted:
        columns = uneven_columns | {"example_id": np.arange(4000)}
        assert plain(data[index]) == plain({n: each[index] for n, each in columns.items()})
    assert type(data[0]["word"]) is bytes and data[[]]["vector"].shape == (0, 3)


def test_arrays_are_the_callers_own(windows):
    data = beam_jobs.open(windows)
    before = plain(data[2])
    for step in (data[2], data[[2, 2]], *data.batches()):
        for values in step.values():
            values[...] = 0
    assert plain(data[2]) == before


@pytest.mark.parametrize("index", [90, -91, [0, 90], 2**70, np.uint64(2**64 - 1)])
def test_an_index_out_of_range(rows, index):
    with pytest.raises(IndexError, match="90 elements"):
        beam_jobs.open(rows)[index]


@pytest.mark.parametrize("index", [1.0, "x", [True, False], None])
def test_what_is_no_index(rows, index):
    with pytest.raises(TypeError, match="integer"):
        beam_jobs.open(rows)[index]


@pytest.mark.parametrize("order", [{}, {"shuffle": 0}, {"shuffle": 7, "mix_shards": 2}])
def test_an_epoch_has_each_row_once_and_resumes_at_any_step_and_world_size(rows, order):
    data = beam_jobs.open(rows, features=[])
    whole = ids_of(data.batches(12, **order))
    assert list(map(len, whole)) == [12] * 7 + [6]
    assert sorted(sum(whole, [])) == list(range(90))
    assert (sum(whole, []) == list(range(90))) == (not order)
    assert sum(ids_of(data.batches(5, **order)), []) == sum(whole, [])
    for start in range(9):
        for world in (1, 4, 6):
            ranks = [data.batches(12, shard=(n, world), start=start, **order) for n in range(world)]
            assert {len(steps) for steps in ranks} == {8 - start}
            assert ids_of(ranks[-1]) == ids_of(ranks[-1][k] for k in range(start - 8, 0))
            parts = list(zip(*map(ids_of, ranks), strict=True))
            assert [sum(each, []) for each in parts] == whole[start:]
            assert all(np.ptp(list(map(len, each))) <= 1 for each in parts)


@pytest.mark.parametrize("asked", [range(45), range(2, 45, 3), [0, 1, 2, 2, 4, 3, 44, 5, 6, 7, 7]])
def test_steps_that_are_prepared_together_are_the_same_and_each_a_copy(rows, asked):
    data = beam_jobs.open(rows)
    steps, order = data.batches(2, shuffle=0), data.batches(90, shuffle=0)[0]["example_id"]
    for step in asked:
        batch = steps[step]
        assert plain(batch) == plain(data[order[2 * step : 2 * step + 2]])
        batch["x"][:] = 0


def test_the_order_depends_on_length_seed_and_epoch_alone(rows, tmp_path):
    other = write(tmp_path, "gzip", output={"path": tmp_path / "out"})
    first, second = beam_jobs.open(rows), beam_jobs.open(other)
    assert ids_of(first.batches(90, shuffle=1)) == ids_of(second.batches(90, shuffle=1))
    assert ids_of(first.batches(6, shuffle=1, epoch=2))[0] == [84, 59, 62, 77, 74, 80]
    orders = [ids_of(first.batches(90, shuffle=s, epoch=e)) for s in (0, 1) for e in (0, 1)]
    assert len(set(map(str, orders))) == 4
    assert ids_of(first.batches(90, shuffle=False, epoch=3)) == [list(range(90))]


def test_a_last_batch_too_short_for_all_ranks(rows):
    data = beam_jobs.open(rows)
    with pytest.raises(JobError, match="drop_last=True"):
        data.batches(8, shard=(0, 4))
    steps = data.batches(8, shard=(3, 4), drop_last=True)
    assert ids_of(steps) == [[8 * step + 6, 8 * step + 7] for step in range(11)]
    with pytest.raises(IndexError):
        steps[11]


@pytest.mark.parametrize("batch_major", [False, True])
def test_ranks_take_lanes_of_windows_as_in_load(windows, batch_major):
    steps = beam_jobs.open(windows, batch_major=batch_major).batches(shard=(1, 2), start=3)
    loaded = beam_jobs.load(windows, batch_major=batch_major, shard=(1, 2), start=3)
    assert list(map(plain, steps)) == list(map(plain, loaded.as_numpy_iterator()))
    assert len(steps) == 5 and steps[-1]["window"] == 7


@pytest.mark.parametrize(
    "options",
    [
        {"shuffle": 3, "epoch": 1, "shard": (1, 2), "start": 2},
        {"shuffle": 3, "mix_shards": 1, "drop_last": True},
    ],
)
def test_load_with_a_batch_size_gives_what_batches_gives(rows, options):
    loaded = beam_jobs.load(rows, batch_size=8, **options)
    steps = beam_jobs.open(rows).batches(8, **options)
    assert len(loaded) == len(steps)
    assert loaded.element_spec["x"].shape.as_list() == [8 if "drop_last" in options else None]
    assert list(map(plain, loaded.as_numpy_iterator())) == list(map(plain, steps))


def test_load_without_a_batch_size_deals_out_shuffled_rows(rows):
    (order,) = ids_of(beam_jobs.open(rows).batches(90, shuffle=3))
    loaded = beam_jobs.load(rows, shuffle=3, start=5, shard=(1, 4))
    assert ids_of(loaded.as_numpy_iterator()) == order[6::4] and len(loaded) == 21


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shuffle": True}, "takes a seed"),
        ({"shuffle": 0.5}, "`shuffle` must be a whole number"),
        ({"mix_shards": 2}, "give a seed too"),
        ({"shuffle": 0, "mix_shards": 0}, "1 or more"),
        ({"batch_size": None}, "needs the size"),
        ({"batch_size": 0}, "1 or more"),
        ({"shard": (0, 4)}, "cannot share a batch of 10"),
        ({"shard": 2}, "0 <= i < n"),
        ({"start": 10}, "outside the 9 steps"),
        ({"epoch": -1}, "0 or more"),
    ],
)
def test_wrong_arguments_of_batches(rows, options, message):
    with pytest.raises(JobError, match=message):
        beam_jobs.open(rows).batches(**{"batch_size": 10} | options)


def test_what_does_not_go_with_windows(windows):
    data = beam_jobs.open(windows)
    for options in ({"batch_size": 4}, {"shuffle": 0}):
        for call in (data.batches, lambda **given: beam_jobs.load(windows, **given)):
            with pytest.raises(JobError, match="already a step"):
                call(**options)
    for call in (data.latest, lambda: data.series_keys([0])):
        with pytest.raises(JobError, match="`samples`"):
            call()
    with pytest.raises(JobError, match="`context` is for a dataset that was written with"):
        beam_jobs.open(windows, context=3)


def test_threads_share_it(uneven):
    steps = beam_jobs.open(uneven).batches(50, shuffle=0)
    with ThreadPoolExecutor(8) as pool:
        shared = list(map(plain, pool.map(steps.__getitem__, range(len(steps)))))
    assert shared == list(map(plain, beam_jobs.open(uneven).batches(50, shuffle=0)))


def test_it_survives_a_fork_in_the_middle_of_another_threads_read(rows):
    data = beam_jobs.open(rows)
    expected = plain(data[[3, 80]])
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(plain(data[[3, 80]]) != expected), daemon=True
    )
    with data.datasets.first.records("train")._lock:
        child.start()
    child.join(60)
    assert child.exitcode == 0


def test_it_pickles_small_and_names_its_arguments(rows):
    steps = beam_jobs.open(rows, features=["x"]).batches(4, shuffle=5, epoch=2, shard=(1, 2))
    first, pickled = plain(steps[0]), pickle.dumps(steps)
    assert len(pickled) < 1000
    for again in (pickle.loads(pickled), eval(repr(steps))):
        assert plain(again[0]) == first and repr(again) == repr(steps)


def test_a_pickle_does_not_take_a_replaced_dataset_for_its_own(rows, tmp_path):
    shutil.copytree(rows, tmp_path / "out")
    pickled = pickle.dumps(beam_jobs.open(tmp_path / "out"))
    write(tmp_path, "gzip")
    with pytest.raises(DataError, match="replaced"):
        pickle.loads(pickled)


def test_a_notebook_shows_its_columns(rows, tmp_path):
    shown = beam_jobs.open(shutil.copytree(rows, tmp_path / "<b>"))._repr_html_()
    assert "90 rows" in shown and "<td>x</td><td>uint8</td>" in shown and "<b>" not in shown


def test_a_first_batch_imports_nothing_heavy(rows):
    code = f"import beam_jobs, sys; beam_jobs.open({str(rows)!r}).batches(4, shuffle=0)[0]"
    code += "; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    assert not {"tensorflow", "apache_beam", "pydantic", "pyarrow"} & set(modules)
