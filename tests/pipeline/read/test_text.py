import gzip
import json
import random
import re

import pytest

from beam_jobs import DataError, JobError
from beam_jobs.inputs import source
from beam_jobs.inputs.rows import rules, tokens

TEXT = {"token": {"dtype": "string"}}
VOCABULARY = ["<unk>", "a", "b", " ", "\n", "ab", "ab ", "\n\n", "é"]


@pytest.fixture
def tokenizer(tmp_path):
    """A BPE whose merges reach over spaces and lines, set up for a model that truncates."""
    model = {
        "type": "BPE",
        "unk_token": "<unk>",
        "vocab": {token: number for number, token in enumerate(VOCABULARY)},
        "merges": [["a", "b"], ["ab", " "], ["\n", "\n"]],
    }
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    content = {
        "version": "1.0",
        "model": model,
        "decoder": {"type": "Fuse"},
        "added_tokens": [{"id": 9, "content": "<end>", "special": True, **flags}],
        "truncation": {
            "direction": "Right",
            "max_length": 2,
            "strategy": "LongestFirst",
            "stride": 0,
        },
    }
    (path := tmp_path / "tokenizer.json").write_text(json.dumps(content))
    return path


def _documents(text, kind):
    if kind == "line":
        return re.split(r"\r?\n", text.removesuffix("\n").removesuffix("\r"))
    if kind == "paragraph":
        return [found[0].rstrip("\r\n") for found in re.finditer(r"(?m)(^.*\S.*\n?)+", text)]
    return [text]


@pytest.mark.parametrize("by", ["characters", "words", "bytes"])
@pytest.mark.parametrize("document", ["file", "line", "paragraph"])
def test_tokens_are_those_of_whole_documents_however_a_file_is_cut(
    intake, monkeypatch, document, by
):
    rng = random.Random(document + by)
    monkeypatch.setattr(source, "BATCH_BYTES", 64)
    pieces = [
        "a",
        "bc",
        "é",
        "漢",
        "🙂",
        " ",
        "  ",
        "\t",
        "\n",
        "\n\n",
        "\r\n",
        "\r\n \r\n",
        "x\u2003y",
    ]
    texts = {
        f"{n}.txt": "".join(rng.choices(pieces, k=k)) + "z" for n, k in enumerate([300, 3, 90])
    }
    end = {"characters": "\n", "words": "<eos>", "bytes": 256}[by]
    split = {"characters": list, "words": str.split, "bytes": lambda text: list(text.encode())}[by]
    series, places = [], []
    for name, text in texts.items():
        for row, own in enumerate(map(split, _documents(text, document)), 1):
            if own:
                series.append([t if by == "bytes" else t.encode() for t in [*own, end]])
                places += [(name, row, step) for step in range(len(own) + 1)]

    files = {name: "\ufeff" + text for name, text in texts.items()}
    features = ["token"] if by == "bytes" else TEXT
    options = {"format": "text", "document": document, "tokenize": {"by": by, "end": end}}
    read = intake(files, features, sizes={"task_bytes": 100, "block_bytes": 10_000}, **options)
    assert len({block.place[:2] for block in read.counts.streams.blocks}) > 4
    assert read.series("token") == series
    assert read.places() == places
    found, lengths = read.counts.documents, [len(each) for each in series]
    assert (found.count, found.tokens, found.longest) == (len(lengths), len(places), max(lengths))


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_encodings_and_compression_change_nothing(intake, encoding):
    files = {"a.txt.gz": gzip.compress("café au lait\n".encode(encoding)), "b.txt": b""}
    options = {"format": "text", "tokenize": {"by": "words"}}
    if encoding == "cp1252":
        with pytest.raises(DataError, match="`input.encoding`"):
            intake(files, TEXT, **options)
        options["encoding"] = encoding
    read = intake(files, TEXT, **options)
    assert read["token"] == ["café".encode(), b"au", b"lait"]
    assert read.counts.empty == 1


def test_documents_without_tokens_are_rows(intake):
    read = intake({"a.txt": 'x, "y\r\n\r\nz'}, {"text": {"dtype": "string"}}, document="line")
    assert read["text"] == [b'x, "y', b"", b"z"]


def test_a_tokenizer_sees_each_document_whole(intake, tokenizer):
    keys = {"by": tokenizer, "end": "<end>"}
    read = intake({"a.txt": "ab ab\n\né" * 99}, ["token"], format="text", tokenize=keys)
    assert read["token"] == [6, 5, 7, 8] * 99 + [9]

    rows = [{"body": "ab b", "n": 1}, {"body": ""}, {"n": 3}, {"body": "a?", "n": 4}]
    features = {"token": {"dtype": "uint16"}, "n": {}}
    read = intake(rows, features, tokenize={"column": "body", "by": tokenizer, "end": 4})
    assert (read.series("token"), read["n"]) == ([[6, 2, 4], [1, 0, 4]], [1, 1, 1, 4, 4, 4])
    assert "2 rows have an empty document" in read.warnings


def test_a_document_past_the_limit_is_a_bad_row_and_the_advice_works(
    intake, tokenizer, monkeypatch
):
    monkeypatch.setattr(tokens, "_TOKENIZER_BYTES", 10)
    options = {"format": "text", "tokenize": {"by": tokenizer}}
    with pytest.raises(DataError, match=r"a.txt, row 1, .*limit .* `input.document: line`"):
        intake({"a.txt": "ab\n" * 9}, ["token"], **options)
    assert intake({"a.txt": "ab\n" * 9}, ["token"], document="line", **options)["token"] == [5] * 9
    with pytest.raises(DataError, match=r"d.jsonl, row 2, .*limit"):
        intake([{"text": "a"}, {"text": "a" * 11}], ["token"], tokenize={"by": tokenizer})


def test_a_file_that_is_read_in_pieces_cannot_be_set_aside(intake):
    job = {"bad_rows": {"max": 5}}
    options = {"format": "text", "encoding": "utf-8", "tokenize": {"by": "characters"}}
    content = {"a.txt": b"sound\n" * 99 + b"\xff\n"}
    with pytest.raises(DataError, match="row 1, .* not UTF-8 .* too long to be set aside"):
        intake(content, TEXT, job, **options)
    assert len(intake(content, TEXT, job, document="line", **options).rejects) == 1


def test_a_file_that_has_another_name_for_the_documents_stops_the_job(intake):
    files = {"a.jsonl": [{"text": "a"}], "b.jsonl": [{"content": "b"}] * 10}
    with pytest.raises(DataError, match="b.jsonl has 10 rows, but nothing in the columns"):
        intake(files, ["token"], tokenize={"by": "bytes"})
    with pytest.raises(DataError, match="b.jsonl has 1 row, but nothing in the columns"):
        intake(files | {"b.jsonl": [{"content": "b"}]}, ["token"], tokenize={"by": "bytes"})
    empty = intake(
        files | {"b.jsonl": [{"text": "", "id": 2}]}, ["token"], tokenize={"by": "bytes"}
    )
    assert empty["token"] == [ord("a")]


def test_tokens_go_in_step_with_lists(intake):
    rows = [{"text": "a b", "tags": [1, 2]}]
    read = intake(rows, {**TEXT, "tags": {}}, steps="tags", tokenize={"by": "words"})
    assert (read["token"], read["tags"]) == ([b"a", b"b"], [1, 2])


@pytest.mark.parametrize(
    ("features", "keys", "message"),
    [
        (["token"], {"by": "words"}, "words are text. Set `encode: index`"),
        (TEXT, {"by": "characters", "end": "<eos>"}, "makes 5 of '<eos>'"),
        (["token"], {"end": "<eos>"}, "'<eos>' is no token of"),
        (["token"], {"end": "?"}, r"'\?' is no token of"),
        (["token"], {"end": 10}, "the highest token is 9"),
        ({"token": {"dtype": "uint8"}}, {"by": "bytes", "end": 256}, "Set `dtype: uint16`"),
        (["token"], {"by": "chars"}, "is characters, words, bytes or the path"),
        (["token"], {"by": __file__}, "is no tokenizer.json"),
        ({"text": {"dtype": "string"}}, {"by": "bytes"}, "no feature reads the column `token`"),
    ],
)
def test_mistakes_are_named(intake, tokenizer, features, keys, message):
    with pytest.raises(JobError, match=message):
        intake({"a.txt": "ab"}, features, format="text", tokenize={"by": tokenizer, **keys})


@pytest.mark.parametrize("by", ["characters", "words", "bytes"])
def test_a_long_document_is_tokenized_in_pieces_to_the_same_result(intake, monkeypatch, by):
    texts = ["é漢 ab  🙂\tc" * count for count in (1, 9, 7, 8, 0, 5)]
    rows = [{"text": text, "n": n} for text, n in zip(texts, [0, 1, "x", 3, 4, 5], strict=True)]
    features = {"token": {} if by == "bytes" else TEXT["token"], "loss": {}, "n": {}}
    keys = {"by": by, "prompt": "Q", "begin": "^", "end": "$"}

    def read():
        job = {"bad_rows": {"max": 1}}
        found = intake(rows, features, job, tokenize=keys, where={"n": {"not": 3}})
        return [found.series(name) for name in features], found.ids, len(found.rejects)

    whole = read()
    for module in (tokens, rules):
        monkeypatch.setattr(module, "PIECE_BYTES", 20)
    assert read() == whole
    assert [series[0] for series in whole[0][2]] == [0, 1, 4, 5]
