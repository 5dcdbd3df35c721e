import pickle

import numpy as np
import pytest

import beam_jobs
from beam_jobs import JobError
from tests.dataset.conftest import write_columns

LENGTHS = [23, 7, 1]


def write(folder, part, rows, **job):
    columns = {"x": 1000 * part + np.arange(rows + 2), "word": ["a"] * (rows + 2)}
    job = {"samples": {"context": 2, "horizon": 1}} | job
    features = job.pop("features", {"x": {"dtype": "int64"}})
    return beam_jobs.open(write_columns(folder, columns, features, **job))


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    return [write(tmp_path_factory.mktemp("part"), *each) for each in enumerate(LENGTHS)]


def firsts(steps):
    return [batch["x"][:, 0].tolist() for batch in steps]


def test_each_part_goes_through_its_own_epochs_at_its_share(parts):
    mixture = beam_jobs.mix(parts, {0: [6, 1, 1], 30: [0, 1, 3], 50: [1, 1, 0]})
    batches = list(mixture.batches(8, shuffle=1, steps=80))
    drawn = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
    counts = [np.bincount(batch["source"], minlength=3).tolist() for batch in batches]
    assert counts == [[6, 1, 1]] * 30 + [[0, 2, 6]] * 20 + [[4, 4, 0]] * 30
    assert (drawn["future_x"][:, 0] == drawn["x"][:, 0] + 2).all()
    for part, length in enumerate(LENGTHS):
        own = drawn["x"][drawn["source"] == part, 0] - 1000 * part
        epochs = own[: len(own) // length * length].reshape(-1, length)
        assert (np.sort(epochs) == np.arange(length)).all()
        assert length == 1 or len(np.unique(epochs, axis=0)) > 5
    unchanged = beam_jobs.mix(parts, [6, 1, 1]).batches(8, shuffle=1, steps=30)
    assert firsts(unchanged) == firsts(batches[:30])


def test_a_step_is_the_same_for_any_world_start_and_process(parts):
    mixture = beam_jobs.mix(parts, {0: [0.7, 0.2, 0.1], 9: [1, 1, 1]})
    whole = firsts(mixture.batches(6, shuffle=0, steps=40))
    for world, start in ((1, 39), (2, 0), (3, 11), (6, 40)):
        ranks = [
            mixture.batches(6, shuffle=0, steps=40, shard=(rank, world), start=start)
            for rank in range(world)
        ]
        found = zip(*map(firsts, pickle.loads(pickle.dumps(ranks))), strict=True)
        assert [sum(step, []) for step in found] == whole[start:]
    far = mixture.batches(6, shuffle=0, steps=10**12)
    assert (len(far), firsts([far[17]]), len(far[-1]["x"])) == (10**12, whole[17:18], 6)


@pytest.mark.parametrize(
    "weights", [[1, 1], [0, 0, 0], [1, -1, 1], [1, 1, float("nan")], "abc", 3, {5: [1, 1, 1]}]
)
def test_wrong_weights_are_refused(parts, weights):
    with pytest.raises(JobError, match="`weights`"):
        beam_jobs.mix(parts, weights)


def test_parts_that_differ_in_more_than_scale_are_refused(parts, tmp_path):
    def refused(message, *others):
        with pytest.raises(JobError, match=message):
            beam_jobs.mix(others, [1] * len(others))

    refused("as `beam_jobs.open` gives it", "books", "code")
    longer = write(tmp_path / "longer", 0, 5, samples={"context": 3, "horizon": 1})
    refused(r"'x' is int64 \[2\] in one, and int64 \[3\]", parts[0], longer)
    lanes = write(
        tmp_path / "lanes", 0, 5, samples=None, windows={"batch_size": 1, "time_depth": 2}
    )
    refused("Windows cannot be mixed", lanes, lanes)

    def encoded(part, vocabulary):
        features = {
            "x": {"scale": "z_score"},
            "word": {"encode": "index", "vocabulary": vocabulary},
        }
        return write(tmp_path / str(part), part, 5, features=features)

    first, scaled, turned = encoded(1, ["a", "b"]), encoded(2, ["a", "b"]), encoded(3, ["b", "a"])
    assert beam_jobs.mix([first, scaled], [1, 1]).batches(2, steps=1)[0]["source"].tolist() == [
        0,
        1,
    ]
    refused("the vocabulary of 'word'", first, turned)
