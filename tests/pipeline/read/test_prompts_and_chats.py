import itertools
import json
import pickle
import random
import shutil

import pytest

import beam_jobs
from beam_jobs import DataError, JobError
from beam_jobs.config.rows import Tokenize
from beam_jobs.dataset.manifest import Documents
from beam_jobs.inputs.rows.tokens import Tokenizer
from beam_jobs.job import tokenizer_copy
from tests.pipeline.direct import Direct

LETTERS = [*"abQA:<|>\n yourtsiem?{}.*7é"]
MERGES = [[" ", "a"], ["a", "b"], ["\n", "\n"], [":", " "], [" a", "b"]]
SPECIAL = ["<s>", "</s>"]
WORDS = list(dict.fromkeys([*LETTERS, *map("".join, MERGES), *"nlpcd_"])) + SPECIAL
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}\n{{ m.role }}:{% generation %} {{ m.content }}"
    "{% endgeneration %}{{ eos_token }}{% endfor %}{% if add_generation_prompt %}assistant:"
    "{% endif %}"
)
CHAT = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]


def write_model(folder, template=TEMPLATE, adds_begin=False, **config):
    folder.mkdir(exist_ok=True)
    numbers = {word: number for number, word in enumerate(WORDS)}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    content = {
        "version": "1.0",
        "model": {"type": "BPE", "vocab": numbers, "merges": MERGES},
        "decoder": {"type": "Fuse"},
        "added_tokens": [
            {"id": numbers[w], "content": w, "special": True, **flags} for w in SPECIAL
        ],
    }
    if adds_begin:
        ends = {"cls": ["<s>", numbers["<s>"]], "sep": ["</s>", numbers["</s>"]]}
        content["post_processor"] = {"type": "BertProcessing", **ends}
    (folder / "tokenizer.json").write_text(json.dumps(content))
    usual = {"bos_token": "<s>", "eos_token": {"content": "</s>"}, "chat_template": template}
    (folder / "tokenizer_config.json").write_text(json.dumps(usual | config))
    return folder / "tokenizer.json"


def marked(read, spell=WORDS.__getitem__):
    """Each document's text, with the runs of tokens that have loss in brackets."""
    documents = []
    for tokens, losses in zip(read.series("token"), read.series("loss"), strict=True):
        runs = itertools.groupby(zip(map(spell, tokens), losses, strict=True), lambda pair: pair[1])
        texts = ((has_loss, "".join(word for word, _ in run)) for has_loss, run in runs)
        documents.append("".join(f"[{text}]" if has_loss else text for has_loss, text in texts))
    return documents


def test_loss_is_on_the_tokens_that_cover_any_of_the_answer(intake, tmp_path):
    rng = random.Random(0)
    texts = ["".join(rng.choices("ab \n:é", k=rng.randrange(5))) for _ in range(600)]
    rows = [{"q": q, "a": a} for q, a in zip(texts[::2], texts[1::2], strict=True)]
    keys = {"prompt": "Q:{q}", "column": "a", "begin": "<s>", "end": "</s>"}
    sizes = {"task_bytes": 3000, "block_bytes": 10**5}
    read = intake(
        rows, ["token", "loss"], sizes=sizes, tokenize={"by": write_model(tmp_path), **keys}
    )
    for row, tokens, loss in zip(rows, read.series("token"), read.series("loss"), strict=True):
        words = [WORDS[token] for token in tokens]
        assert "".join(words) == f"<s>Q:{row['q']}{row['a']}</s>"
        ends = itertools.accumulate(map(len, words))
        assert loss == [end > len(f"<s>Q:{row['q']}") for end in ends]


@pytest.mark.parametrize(
    ("by", "end", "spell", "expected"),
    [
        ("bytes", "!", chr, "{n} 7 {n}{{ 7*7 }} [x y!]"),
        ("characters", "!", bytes.decode, "{n} 7 {n}{{ 7*7 }} [x y!]"),
        ("words", "none", lambda word: word.decode() + "_", "{n}_7_{n}{{_7*7_}}_[x_y_]"),
    ],
)
def test_only_columns_are_filled_into_a_prompt(intake, by, end, spell, expected):
    features = {"token": {} if by == "bytes" else {"dtype": "string"}, "loss": {}}
    keys = {"by": by, "prompt": "{{n}} {n} {my q}{{ 7*7 }} ", "end": end}
    read = intake([{"n": 7, "my q": "{n}", "text": "x y"}], features, tokenize=keys)
    assert marked(read, spell) == [expected]


def test_a_row_without_its_question_or_answer_is_bad(intake):
    rows = [{"q": "a", "text": "b"}, {"text": "b"}, {"q": "a"}, {"q": "", "text": ""}]
    keys = {"by": "bytes", "prompt": "{q}:", "end": "."}
    read = intake(rows, ["token", "loss"], {"bad_rows": {"max": 2}}, tokenize=keys)
    assert marked(read, chr) == ["a:[b.]", ":[.]"]
    assert [(each["row"], each["column"]) for each in read.rejects] == [(2, "q"), (3, "text")]
    assert read.counts.documents == Documents(2, 6, 2, 2, 4, loss_tokens=3)
    with pytest.raises(JobError, match=r"tokenize.prompt: .* no column 'q.__class__'"):
        intake(rows, ["token"], tokenize=keys | {"prompt": "{q.__class__}"})


def test_a_tokenizer_that_adds_its_own_first_token_asks(intake, tmp_path):
    by = write_model(tmp_path, adds_begin=True)
    with pytest.raises(JobError, match='Say `begin: "<s>"`, or `begin: none`'):
        intake([{"text": "b"}], ["token"], tokenize={"by": by})
    for begin, expected in (("none", ["b"]), ("<s>", ["<s>", "b"])):
        read = intake([{"text": "b"}, {"text": ""}], ["token"], tokenize={"by": by, "begin": begin})
        assert [WORDS[token] for token in read["token"]] == expected


def test_a_chat_has_loss_on_what_the_assistant_adds(intake, tmp_path):
    system, last = {"role": "system", "content": "{{ 7*7 }}"}, {"role": "user", "content": "?"}
    rows = [{"messages": CHAT}, {"messages": [system, *CHAT, *CHAT[::-1][1:], *CHAT[1:], last]}]
    keys = {"by": write_model(tmp_path), "chat": "messages"}
    assert marked(intake(rows, ["token", "loss"], tokenize=keys)) == [
        "<s>user: a</s>assistant[: b</s>]",  # the token ": " covers the turn's first space
        "<s>system: {{ 7*7 }}</s>user: a</s>assistant[: b</s>]user: a</s>assistant[: b</s>]"
        "user: ?</s>",
    ]
    before = Tokenize(**keys).sha256()
    (tmp_path / "chat_template.jinja").write_text(
        "{% for m in messages %}{{m.content}}.{% endfor %}"
    )
    assert marked(intake(rows[:1], ["token", "loss"], tokenize=keys)) == ["a.[b.]"]
    assert Tokenize(**keys).sha256() != before


def test_a_worker_needs_none_of_the_drivers_files(tmp_path):
    (tmp_path / "in.jsonl").write_text(json.dumps({"messages": CHAT}))
    keys = {"by": write_model(tmp_path / "model"), "chat": "messages"}
    job = {"input": {"path": tmp_path / "in.jsonl", "tokenize": keys}, "features": ["token"]}
    run = Direct(job | {"output": tmp_path / "out"}).run
    sent, files = pickle.dumps(tokenizer_copy.with_copy(run)), tokenizer_copy.read_files(run.job)
    content = keys["by"].read_bytes()
    shutil.rmtree(tmp_path / "model")

    settled_by_driver = pickle.loads(sent).source.rules.tokenizer
    settled_by_worker = Tokenizer.of(tokenizer_copy.job_with_copies(run, files).input.tokenize)
    for tokenizer in (settled_by_driver, settled_by_worker):
        assert tokenizer.template.parts(CHAT) == ["<s>user: a</s>assistant:", " b</s>"]
        assert tokenizer.file.content == content


@pytest.mark.parametrize(
    ("messages", "template", "message"),
    [
        ([{"role": "human", "content": "a"}, *CHAT], TEMPLATE, "unknown role 'human'"),
        (CHAT[:1], TEMPLATE, "no assistant's turn"),
        ([], TEMPLATE, "no assistant's turn"),
        ([*CHAT, {"role": "user"}], TEMPLATE, "without a `role` or a `content`"),
        (CHAT * 501, TEMPLATE, "limit of 1,000 messages"),
        (CHAT * 2, "{{ messages[-2:] | join('', 'content') }}", "changes its earlier turns"),
        (CHAT * 2, "{{ raise_exception('too long') if messages[2] }}", "fail: too long"),
        (CHAT * 2, "{{ messages[2] and messages.pop() }}", "fail: .* unsafe"),
        (CHAT * 2, "{{ messages[2] and ''.__class__.__mro__ }}", "fail: .* unsafe"),
    ],
)
def test_a_chat_that_cannot_be_learned_is_a_bad_row(intake, tmp_path, messages, template, message):
    keys = {"by": write_model(tmp_path, template), "chat": "messages"}
    with pytest.raises(DataError, match=f"(?s)1 of .*row 2, column 'messages'.*{message}"):
        intake([{"messages": CHAT}, {"messages": messages}], ["token"], tokenize=keys)


@pytest.mark.parametrize(
    ("model", "keys", "message"),
    [
        ({"template": None}, {}, "there is no chat template beside"),
        ({"template": "{% for %}"}, {}, "is not valid Jinja"),
        ({}, {"end": "</s>"}, "writes its own first and last tokens; remove `end`"),
        ({}, {"column": "text"}, "`chat` takes the place of `column`"),
        ({}, {"by": "bytes"}, "`chat` needs the model's tokenizer.json"),
        ({}, {"chat": "mesages"}, "no column 'mesages.role'. Did you mean"),
    ],
)
def test_mistakes_in_a_chat_job_are_named(intake, tmp_path, model, keys, message):
    keys = {"by": write_model(tmp_path, **model), "chat": "messages"} | keys
    with pytest.raises(JobError, match=message):
        intake([{"messages": CHAT}], ["token"], tokenize=keys)


def test_a_field_that_the_template_would_write_makes_a_bad_row_wherever_it_comes(intake, tmp_path):
    template = TEMPLATE.replace("{{ m.role }}", "{{ m.role }}{{ m['name'] }}{{ m.tool_calls }}")
    fields = [{"id": 7}, {"tool_calls": None}, {"name": "a"}, {"tool_calls": [{"id": 1}]}]
    rows = [{"messages": CHAT, "padding": " " * 300_000}]
    rows += [{"messages": [CHAT[0], CHAT[1] | each]} for each in fields]
    keys = {"by": write_model(tmp_path, template), "chat": "messages"}
    sizes = {"task_bytes": 10**6}
    read = intake(rows, ["token"], {"bad_rows": {"max": 2}}, sizes=sizes, tokenize=keys)
    assert [(each["row"], each["column"]) for each in read.rejects] == [
        (4, "messages.name"),
        (5, "messages.tool_calls"),
    ]
    assert all("move it into `content`" in each["reason"] for each in read.rejects)


def test_an_unknown_token_that_straddles_prompt_and_answer_has_loss(intake, tmp_path):
    words = {"?": 0, "long": 1, "a": 2}
    model = {"type": "WordLevel", "vocab": words, "unk_token": "?"}
    content = {"version": "1.0", "model": model, "pre_tokenizer": {"type": "WhitespaceSplit"}}
    (tmp_path / "tokenizer.json").write_text(json.dumps(content))
    pairs = [("a long", "er a a"), ("x", "y a"), ("x ", "y"), ("a lo", "ng")]
    rows = [{"q": q, "text": text} for q, text in pairs]
    read = intake(
        rows, ["token", "loss"], tokenize={"by": tmp_path / "tokenizer.json", "prompt": "{q}"}
    )
    assert marked(read, list(words).__getitem__) == ["a[?aa]", "[?a]", "?[?]", "a[long]"]


def test_prepare_says_what_renders_a_chat(tmp_path):
    (tmp_path / "in.jsonl").write_text(json.dumps({"messages": CHAT, "topic": "long " * 2000}))
    keys = {"by": write_model(tmp_path), "chat": "messages"}
    job = {"input": {"path": tmp_path / "in.jsonl", "tokenize": keys}, "output": tmp_path / "out"}
    direct = Direct(job | {"features": {"token": {}, "topic": {"dtype": "string"}}})
    direct.write()
    data = beam_jobs.open(tmp_path / "out")
    with pytest.raises(JobError, match="apply_chat_template"):
        data.prepare({"messages": [CHAT]})
    # A document's own text is not copied into each of its tokens.
    assert direct.run.columns[1].is_coded and set(data[:]["topic"]) == {b"long " * 2000}
