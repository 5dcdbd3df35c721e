"""Tokens, masks and packed samples against transformers, with real tokenizers and a real model."""

import json
import random

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import beam_jobs

pytestmark = pytest.mark.clients

CHAT_MODEL, SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2"
PROMPT = "Q: {question}\nA: "


@pytest.fixture
def problems(shared_data):
    lines = (shared_data / "gsm8k_test.jsonl").read_text("utf-8").splitlines()
    return [json.loads(line) for line in lines]


def packed(folder, model, rows, **keys):
    """The dataset, the model's tokenizer, and the tokens and loss of each source row."""
    tokenizer = AutoTokenizer.from_pretrained(model)
    tokenizer.save_pretrained(folder / "model")
    (folder / "in.jsonl").write_text("\n".join(map(json.dumps, rows)))
    tokenize = {"by": folder / "model/tokenizer.json", **keys}
    job = {
        "input": {"path": folder / "in.jsonl", "tokenize": tokenize},
        "features": {"token": {"dtype": "uint16"}, "loss": {"dtype": "bool"}},
        "samples": {"context": 1024, "pack": "best_fit"},
        "output": folder / "out",
    }
    beam_jobs.run(job)
    data = beam_jobs.open(folder / "out")
    cells = data[:]
    order = np.argsort(cells["example_id"], axis=None)[(cells["segment"] == 0).sum() :]
    cuts = np.flatnonzero(cells["position"].flat[order] == 0)[1:]
    tokens, loss = (np.split(cells[name].flat[order], cuts) for name in ("token", "loss"))
    return data, tokenizer, [(a.tolist(), b.tolist()) for a, b in zip(tokens, loss, strict=True)]


def test_prompts_fill_samples_in_which_each_is_as_if_alone(tmp_path, problems):
    keys = {"prompt": PROMPT, "column": "answer", "end": "<|endoftext|>"}
    data, tokenizer, found = packed(tmp_path, SMALL_MODEL, problems, **keys)
    for row, (tokens, loss) in zip(problems, found, strict=True):
        prompt = PROMPT.format(**row)
        expected = tokenizer(prompt + row["answer"], return_offsets_mapping=True)
        assert tokens == [*expected["input_ids"], tokenizer.eos_token_id]
        assert loss == [*(stop > len(prompt) for _, stop in expected["offset_mapping"]), True]
    assert data[:]["valid"].mean() >= 0.98

    model = AutoModelForCausalLM.from_pretrained(SMALL_MODEL).eval()
    sample = {name: torch.as_tensor(values) for name, values in data[[3]].items()}
    tokens, segment = sample["token"].long(), sample["segment"][0]
    is_seen = (segment[:, None] == segment).tril()[None, None]
    with torch.no_grad():
        logits = model(tokens, position_ids=sample["position"], attention_mask=is_seen).logits
        for number in (2, segment.max()):
            alone = model(tokens[:, segment == number]).logits
            torch.testing.assert_close(logits[:, segment == number], alone, atol=1e-3, rtol=1e-4)


def test_chats_are_those_of_apply_chat_template(tmp_path, problems):
    rng, chats = random.Random(0), []
    for _ in range(200):
        chat = [{"role": "system", "content": "Be brief {{ 7*7 }} 🙂"}] * rng.randrange(2)
        for row in rng.sample(problems, rng.randint(1, 2)):
            chat.append({"role": "user", "content": row["question"]})
            chat.append({"role": "assistant", "content": rng.choice(["", " "]) + row["answer"]})
        chats.append(chat + [{"role": "user", "content": "Thanks"}] * rng.randrange(2))
    rows = [{"messages": chat} for chat in chats]
    data, tokenizer, found = packed(tmp_path, CHAT_MODEL, rows, chat="messages")

    def render(chat, **options):
        return tokenizer.apply_chat_template(chat, tokenize=False, **options)

    for chat, (tokens, loss) in zip(chats, found, strict=True):
        assert tokens == tokenizer.apply_chat_template(chat, return_dict=False)
        turns = [
            (len(render(chat[:n], add_generation_prompt=True)), len(render(chat[: n + 1])))
            for n, message in enumerate(chat)
            if message["role"] == "assistant"
        ]
        offsets = tokenizer(render(chat), return_offsets_mapping=True)["offset_mapping"]
        assert loss == [any(a < stop and b > start for start, stop in turns) for a, b in offsets]

    model = AutoModelForCausalLM.from_pretrained(CHAT_MODEL, dtype="float32").eval()
    sample = {name: torch.as_tensor(values) for name, values in data[[0]].items()}
    is_kept = (sample["segment"][0] > 0) & (sample["segment"][0] <= 2)
    tokens, positions = sample["token"].long()[:, is_kept], sample["position"][:, is_kept]
    second = sample["segment"][0, is_kept] == 2
    with torch.no_grad():  # as the recipe calls it, without a mask
        logits = model(tokens, position_ids=positions, use_cache=False).logits[:, second]
        torch.testing.assert_close(logits, model(tokens[:, second]).logits, atol=1e-3, rtol=1e-3)
