import json

import pytest

from beam_jobs import inputs
from beam_jobs.config import Job
from beam_jobs.config.input import Input
from beam_jobs.errors import JobError
from beam_jobs.inputs import InputFile, find_files, group_files

RUN = "run-20240101T120000-0123abcd"
MANIFEST = json.dumps({"format_version": 1, "splits": {}})


@pytest.fixture
def found(tmp_path, write):
    def found(names, pattern="", exclude=()):
        for name in names:
            write(MANIFEST if name.endswith("manifest.json") else "x\n1\n", name)
        files = find_files(
            Input(path=f"{tmp_path}/{pattern}"), [str(tmp_path / e) for e in exclude]
        )
        assert [file.number for file in files] == list(range(len(files)))
        return [file.path.removeprefix(f"{tmp_path}/") for file in files]

    return found


def test_matches_come_in_natural_order(found):
    names = ["d2/s1.csv", "d10/s1.csv", "s2.csv", "s10.csv"]
    assert found(names[::-1]) == names


def test_identical_rows_lead_back_to_their_files(read, write, tmp_path):
    write("x\n1\n2\n", "s10.csv")
    write("x\n1\n", "s2.csv")
    result = read(tmp_path, ["x"])
    assert (result["x"], result.files) == ([1, 1, 2], [0, 1, 1])


def test_train_comes_first_and_lists_stay_as_written(write):
    a, b, c = (str(write("x", name)) for name in "abc")
    files = find_files(Input(path={"dev": a, "train": [c, b]}))
    assert [(file.split, file.path) for file in files] == [("train", c), ("train", b), ("dev", a)]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("*.csv", ["a.csv"]),
        ("*/*.csv", ["d/b.csv"]),
        ("**/*.csv", ["a.csv", "d/b.csv", "d/e/c.csv"]),
        ("d/**", ["d/b.csv", "d/e/c.csv", "d/e/f.tsv"]),
        ("[d]/e", ["d/e/c.csv", "d/e/f.tsv"]),
    ],
)
def test_globs(found, pattern, expected):
    assert found(["a.csv", "d/b.csv", "d/e/c.csv", "d/e/f.tsv"], pattern) == expected


def test_a_path_that_exists_is_no_glob(found):
    names = ["a[1].csv", "a1.csv", "d[1]/b.csv", "d1/b.csv"]
    assert found(names, "a[1].csv") == ["a[1].csv"]
    assert found(names, "d[1]") == found(names, "d[1]/*.csv") == ["d[1]/b.csv"]


def test_litter_is_ignored_unless_named(found):
    litter = [".DS_Store", "_SUCCESS", ".git/a.csv", "_temporary/0/a.csv", "~$a.csv", "README.md"]
    assert found([*litter, "_a.csv"]) == found([], "*") == ["_a.csv"]
    assert found([], ".git/a.csv") == found([], ".git") == [".git/a.csv"]


def test_annotations_beside_images_are_ignored(found):
    assert found(["cat/1.png", "cat/2.png", "classes.txt"]) == ["cat/1.png", "cat/2.png"]


@pytest.mark.parametrize("pattern", ["", "**/*", "*"])
def test_outputs_are_never_input(found, pattern):
    names = ["a.csv", "job.json", "out/b.csv", "old/manifest.json", "old/c.csv", f"{RUN}/d.csv"]
    assert found(names, pattern, exclude=["out", "job.json"]) == ["a.csv"]


def test_the_output_may_be_the_input_folder_or_above_it(found):
    names = ["in/a.csv", "manifest.json", f"{RUN}/d.csv"]
    assert found(names, exclude=[""]) == found(names, "in", exclude=[""]) == ["in/a.csv"]


def test_nothing_to_read(found):
    with pytest.raises(JobError, match="is empty"):
        found([])
    with pytest.raises(JobError, match=r"no file matches .*\*\.tsv"):
        found([".hidden"], "*.tsv")
    with pytest.raises(JobError, match="only hidden files"):
        found([])


def test_a_file_matched_twice_is_refused(write, tmp_path):
    path = write("x\n1\n")
    with pytest.raises(JobError, match="data.csv twice"):
        find_files(Input(path={"train": str(tmp_path), "dev": str(path)}))


@pytest.mark.parametrize(
    "twin", ["a.csv.gz", "a.csv.zst", "a.parquet", "a (1).csv", "a - Copy.csv", "a.csv.bak"]
)
def test_twins_are_refused_unless_named(found, tmp_path, twin):
    with pytest.raises(JobError, match="seem to be the same data"):
        found(["a.csv", twin])
    assert len(find_files(Input(path=[tmp_path / "a.csv", tmp_path / twin]))) == 2


def test_files_that_only_look_alike_are_read(found, write):
    write("x\n2\n", "a (1).csv")
    assert len(found(["a.csv", "a.1", "a.2", "b/a.csv", "i.png", "i.jpg"])) == 7


def test_a_link_to_another_input_file_is_refused(write, tmp_path):
    (tmp_path / "latest.csv").symlink_to(write("x\n1\n"))
    with pytest.raises(JobError, match="data.csv twice"):
        find_files(Input(path=tmp_path))


@pytest.mark.parametrize(
    "splits",
    [
        {"train": ["train.csv"], "test": ["test.csv"]},
        {"train": ["train/a/1.png", "train/b/1.png"], "val": ["val/a/1.png"]},
        {"train": [f"v1/toy-train.tfrecord-{n}" for n in range(5)], "test": ["v1/toy-test.0"]},
        {"train": ["ClimateTrain.csv"], "test": ["ClimateTest.csv"]},
        {"train": ["ECG_TRAIN.tsv"], "test": ["ECG_TEST.tsv"]},
        {"train": ["d/split=training/0"], "validation": ["d/split=validation/0"]},
        {"train": ["adult.data"], "test": ["adult.test"]},
        {"train": ["2020.csv", "2021/a.csv"], "eval": ["eval.csv"]},
    ],
)
def test_files_of_other_splits_never_land_in_train(found, tmp_path, splits):
    with pytest.raises(JobError, match="holds the splits train, ") as caught:
        found([name for names in splits.values() for name in names])
    files = find_files(Input(path=caught.value.guess))
    assert [(file.split, file.path) for file in files] == [
        (split, f"{tmp_path}/{name}") for split, names in splits.items() for name in names
    ]


@pytest.mark.parametrize(
    "names",
    [
        ["bullet_train/1.png", "test_tube/1.png", "train/1.png"],
        ["blood_test.csv", "contest.csv", "values.csv"],
        ["test.csv"],
        ["train-1.csv", "train-2.csv"],
    ],
)
def test_other_names_are_no_splits(found, names):
    assert found(names) == names


def test_groups_keep_splits_apart_and_large_files_alone():
    sizes = [("a", 4), ("a", 4), ("a", 4), ("a", 50), ("a", 0), ("b", 1)]
    files = [InputFile(n, split, "", size, "") for n, (split, size) in enumerate(sizes)]
    groups = [[file.number for file in group] for group in group_files(files, 10)]
    assert groups == [[0, 1], [2], [3], [4], [5]]


def test_only_unfinished_output_is_skipped_for_its_name(found):
    unfinished = ["_tmp.-ext-10002/part-0", "part-1._COPYING_"]
    data = ["_2024.csv", "_2025/a.csv", "_day=1/part-0", "part-0"]
    assert found([*unfinished, *data]) == data
    assert found([], "_tmp.-ext-10002") == unfinished[:1]


@pytest.mark.parametrize("pattern", ["", "t/data", "t/data/*/*.parquet", "t/data/0a"])
def test_an_iceberg_table_is_refused(found, pattern):
    assert found(["t/metadata/.keep", "t/data/0a/0.parquet"], pattern)
    with pytest.raises(JobError, match="/t is an Iceberg table"):
        found(["t/metadata/00001-5f.metadata.json"], pattern)


def test_a_lerobot_folder_is_its_frames(found, write):
    frames = ["set/data/chunk-000/file-000.parquet"]
    others = ["set/meta/info.json", "set/meta/episodes/0.parquet", "set/videos/top/0.mp4"]
    assert found([*frames, *others], "set") == frames
    write(json.dumps({"splits": {"train": "0:8", "test": "8:10"}}), others[0])
    with pytest.raises(JobError, match="keeps episodes apart"):
        found([], "set")
    assert found([], "set/data") == frames


@pytest.mark.parametrize("pattern", ["", "t", "t/*/*.parquet", "t/day=1"])
def test_a_delta_table_is_refused(found, pattern):
    with pytest.raises(JobError, match="/t is a Delta table"):
        found(["t/_delta_log/0.json", "t/day=1/part-0.parquet"], pattern)


def test_a_tfds_folder_is_its_shards(found):
    shard = "1.0.0/toy-train.tfrecord-00000-of-00001"
    notes = ["1.0.0/dataset_info.json", "1.0.0/features.json", "1.0.0/label.labels.txt"]
    assert found([shard, *notes]) == [shard]


def test_markdown_and_code_are_data_in_a_text_corpus(write, tmp_path):
    for name in ("a.md", "b.py", "README.md"):
        write("words", name)
    files = find_files(Input(path=str(tmp_path), format="text"))
    assert [file.path[-4:] for file in files] == ["a.md", "b.py"]


def test_an_input_without_rows_has_its_declared_columns(write):
    job = Job.model_validate(
        {
            "input": {"path": str(write("", "a.jsonl")), "steps": "x"},
            "features": {"x": {}, "tags": {"max_length": 3}},
            "output": "unused",
        }
    )
    files = find_files(job.input)
    with pytest.raises(inputs.NoRowsError):
        inputs.open_source(job, files)
    source = inputs.empty_source(job, files, {"feature/x": (2,)})
    shapes = {column.name: column.shape for column in source.columns}
    assert shapes == {"feature/x": (2,), "feature/tags": (3,), "length/tags": (), "start": ()}
    assert not list(inputs.read_task(source, *inputs.plan_tasks(source, files)))


@pytest.mark.parametrize("pattern", ["", "*.csv"])
def test_a_link_that_leads_nowhere_is_not_passed_over(found, tmp_path, pattern):
    (tmp_path / "b.csv").symlink_to(tmp_path / "unmounted/b.csv")
    with pytest.raises(JobError, match="b.csv is a link to a file that is not there"):
        found(["a.csv"], pattern)
