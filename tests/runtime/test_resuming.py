"""A run goes on from what an earlier one has finished, on disk and on an object store."""

import collections
import contextlib
import dataclasses
import itertools
import re
import shutil
from unittest import mock

import numpy as np
import pytest

import beam_jobs
from beam_jobs import storage
from beam_jobs.api.attempt import Attempt
from beam_jobs.errors import RunError
from tests.end_to_end.faults import watched_storage
from tests.pipeline.direct import eager_runs
from tests.support import write_csv

JOB = {
    "features": {"x": {"dtype": "int64"}},
    "sequence": {"series_by": "key", "order_by": "x"},
    "split": {"by": "time", "fractions": {"train": 0.7, "eval": 0.3}},
    "targets": {"next": {"feature": "x"}},
    "shuffle": {"seed": 1},
}


class Killed(BaseException):
    pass


@dataclasses.dataclass
class Site:
    job: dict
    out: str

    def run(self, on_event=lambda event: None, **changes):
        """The summary, with the number of files that were written of each kind."""
        events = []
        create, delete = watched_storage(lambda event: (events.append(event), on_event(event)))
        with (
            eager_runs(block_bytes=1500, task_bytes=300, chunk_bytes=10_000),
            mock.patch.object(storage, "create", create),
            mock.patch.object(storage, "delete", delete),
        ):
            return beam_jobs.run(self.job | changes) | {"written": written_by(events)}

    def stop(self, is_due, error=Killed):
        """A killed run cleans up nothing."""

        def strike(event):
            if is_due(event):
                raise error

        no_cleaning = mock.patch.object(
            Attempt, "_cleaning_up", lambda *_: contextlib.nullcontext()
        )
        with no_cleaning if error is Killed else contextlib.nullcontext(), pytest.raises(error):
            self.run(strike)

    def files(self, part=""):
        return sorted(info.path for info in storage.walk(self.out) if part in info.path)

    def shards(self):
        manifest = beam_jobs.describe(self.out)
        assert not self.files("/work/") and storage.list_names(self.out) == [
            "manifest.json",
            manifest.run,
        ]
        shards = [shard for split in manifest.splits.values() for shard in split.shards]
        return [storage.read(f"{self.out}/{path}") for s in shards for path in (s.path, s.index)]


def written_by(events):
    """Blocks are counted by their stage."""
    kinds = (re.search(r"/work/(\w+)/[-\d]+\.arrow$|\.(tfrecord)$", event) for event in events)
    return collections.Counter(k[1] or k[2] for k in kinds if k and k.string.startswith("write"))


def site_in(folder, out):
    rng = np.random.default_rng(0)
    data = write_csv(
        folder / "d.csv", {"x": rng.permutation(90), "key": rng.choice(list("abc"), 90)}
    )
    return Site(JOB | {"input": data, "output": {"path": out, "shard_mb": 0.002}}, out)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    site = site_in(folder, str(folder / "out"))
    summary = site.run()
    assert summary["resumed"] is False and len(site.shards()) > 4
    return summary | {"shards": site.shards()}


@pytest.fixture(params=["disk", "store"])
def site(request, tmp_path):
    if request.param == "disk":
        return site_in(tmp_path, str(tmp_path / "out"))
    return site_in(tmp_path, request.getfixturevalue("memory"))


def fourth_shard():
    count = itertools.count(1)
    return lambda event: bool(re.match(r"write .*\.tfrecord", event)) and next(count) == 4


def test_kills_all_through_a_job_lose_only_the_stage_or_task_they_fall_into(tmp_path, unbroken):
    """Each attempt gets a little further than the last."""
    site, seen, events = site_in(tmp_path, str(tmp_path / "out")), set(), []

    def strike(event):
        name = event.partition("/run-")[2].partition("/")[2]
        if event.startswith("write") and name not in seen:
            seen.add(name)
            if len(seen) % 7 == 0:
                raise Killed
        events.append(event)

    kills = 0
    with mock.patch.object(Attempt, "_cleaning_up", lambda *_: contextlib.nullcontext()):
        while not site.files("manifest.json"):
            try:
                summary = site.run(strike)
            except Killed:
                kills += 1
    assert summary["resumed"] and kills > 7 and site.shards() == unbroken["shards"]
    markers = [e.partition("/markers/")[2] for e in events if re.match("write .*/markers/", e)]
    assert {name for name, count in collections.Counter(markers).items() if count > 1} == {
        "files.json"
    }


@pytest.mark.parametrize("error", [Killed, OSError])
def test_finished_stages_and_shards_are_reused(site, unbroken, error):
    site.stop(fourth_shard(), error)
    summary = site.run()
    assert summary["resumed"] is True and site.shards() == unbroken["shards"]
    assert summary["written"] == {"tfrecord": len(unbroken["shards"]) // 2 - 3}
    assert (summary["rows"], summary["splits"]) == (unbroken["rows"], unbroken["splits"])


def test_a_kill_in_the_commit_is_only_committed(site, unbroken):
    site.stop(lambda event: event.endswith("manifest.json"))
    summary = site.run()
    assert summary["resumed"] and not summary["written"] and site.shards() == unbroken["shards"]


@pytest.mark.parametrize(
    ("part", "harm"),
    [
        (".tfrecord", "flip"),
        (".tfrecord", "remove"),
        (".arrow", "flip"),
        (".arrow", "remove"),
        ("/markers/", "cut"),
    ],
)
def test_a_damaged_piece_is_never_trusted(tmp_path, unbroken, part, harm):
    site = site_in(tmp_path, str(tmp_path / "out"))
    site.stop(fourth_shard())
    assert site.files(part)
    for path in site.files(part)[::2]:
        content = bytearray(storage.read(path))
        content[len(content) // 2] ^= 1
        storage.write(path, bytes(content if harm == "flip" else content[:9]))
        if harm == "remove":
            storage.delete([path])
    site.run()
    assert site.shards() == unbroken["shards"]


@pytest.mark.parametrize("change", ["job", "input", "version"])
def test_a_change_starts_afresh(tmp_path, unbroken, change, monkeypatch):
    site = site_in(tmp_path, str(tmp_path / "out"))
    site.stop(fourth_shard())
    if change == "input":
        site.job["input"].write_bytes(site.job["input"].read_bytes())
    if change == "version":
        monkeypatch.setattr(beam_jobs, "__version__", "9.0")
    summary = site.run(**{"shuffle": {"seed": 2}} if change == "job" else {})
    assert not summary["resumed"] and (site.shards() == unbroken["shards"]) == (change != "job")


def test_bad_data_removes_what_was_kept(site):
    site.stop(fourth_shard(), OSError)
    site.job["input"].write_text("x,key\n1,a\nbad,a\n")
    with pytest.raises(beam_jobs.DataError):
        site.run()
    assert not site.files()


def test_a_run_that_is_still_live_is_not_harmed(tmp_path, memory, unbroken):
    site, seconds, is_due = site_in(tmp_path, memory), [], fourth_shard()

    def start_another(event):
        if is_due(event):
            seconds.append(before := {path: storage.read(path) for path in site.files()})
            site.stop(lambda event: event.endswith("inputs.json"), OSError)
            assert before.items() <= {path: storage.read(path) for path in site.files()}.items()

    assert not site.run(start_another)["resumed"] and seconds
    assert site.shards() == unbroken["shards"]


def test_a_disk_that_is_too_small_is_refused_before_anything_is_read(tmp_path, monkeypatch):
    site = site_in(tmp_path, str(tmp_path / "out"))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: mock.Mock(free=1000))
    with pytest.raises(RunError, match="needs about .* scratch space.*output.work_dir"):
        site.run(lambda event: ".arrow" not in event or pytest.fail(event))
    assert not site.files()


SORTED = {"sequence": {"order_by": "x"}}
SHUFFLED = {"shuffle": {"seed": 1}}


def targets_of(feature, *shifts):
    return {"targets": {f"in_{n}": {"feature": feature, "shift": n} for n in shifts}}


@pytest.mark.parametrize(
    ("rules", "is_in_memory"),
    [
        (SORTED, False),
        (SORTED | SHUFFLED, False),
        (SORTED | SHUFFLED | targets_of("x", 1, 2, 3), False),
        (SHUFFLED | targets_of("wide", 1), False),
        (SORTED | SHUFFLED, True),
    ],
)
def test_the_work_folder_holds_the_blocks_of_two_stages_at_most(tmp_path, rules, is_in_memory):
    rng, rows, sizes = np.random.default_rng(0), 20_000, []
    data = {"x": rng.permutation(rows)} | {name: rng.integers(9, size=rows) for name in "abcdef"}
    features = {"x": {"dtype": "int64"}, "wide": {"from": list("abcdef"), "dtype": "int64"}}
    job = {"features": features, "output": tmp_path / "out", **rules}

    def measure(event):
        if ".arrow" in event:
            work = [*tmp_path.glob("out/*/work/**/*.arrow")]
            sizes.append(sum(path.stat().st_size for path in work))
            for stage, size in by_stage(work).items():
                largest[stage] = max(largest[stage], size)

    def by_stage(paths):
        return sum(
            (collections.Counter({p.parent.name: p.stat().st_size}) for p in paths),
            collections.Counter(),
        )

    largest, (create, _) = collections.Counter(), watched_storage(measure)
    with (
        eager_runs(block_bytes=140_000, task_bytes=40_000, chunk_bytes=1 << 20),  # two rounds
        mock.patch.object(storage, "create", create),
    ):
        if is_in_memory:
            beam_jobs.run(job, data=data | {"unused": np.zeros((rows, 30))})
        else:
            beam_jobs.run(job | {"input": write_csv(tmp_path / "d.csv", data)})
    assert max(sizes) < 2.1 * max(largest.values())
    assert max(largest.values()) < (2.2 if "targets" in rules else 1.25) * largest["read"]
