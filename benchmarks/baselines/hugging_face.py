"""`documents` with Hugging Face `datasets`: a batched `map` to tokens, and one that groups them."""

import itertools
import os
import sys
from pathlib import Path
from typing import Any

from benchmarks.workloads.documents import CONTEXT, END, TOKENIZER


def run(source: Path, output: Path) -> Any:
    os.environ["HF_HUB_OFFLINE"] = "1"
    import datasets
    from tokenizers import Tokenizer

    datasets.disable_progress_bars()
    tokenizer = Tokenizer.from_file(source.with_name(TOKENIZER)).compile()
    (end,) = tokenizer.encode(END).ids

    def tokenize(batch: dict[str, list[str]]) -> dict[str, list[list[int]]]:
        encodings = tokenizer.encode_batch(batch["text"], add_special_tokens=False)
        return {"token": [[*encoding.ids, end] for encoding in encodings]}

    def group(batch: dict[str, list[list[int]]]) -> dict[str, list[list[int]]]:
        tokens = list(itertools.chain.from_iterable(batch["token"]))
        starts = range(0, len(tokens) - CONTEXT + 1, CONTEXT)
        return {"token": [tokens[start : start + CONTEXT] for start in starts]}

    # The results stay in the cache as Arrow files, from which training would read them.
    text = datasets.Dataset.from_json(str(source), cache_dir=str(output))
    tokens = text.map(tokenize, batched=True, remove_columns="text", new_fingerprint="tokens")
    return tokens.map(group, batched=True, new_fingerprint="groups")


if __name__ == "__main__":
    run(Path(sys.argv[1]), Path(sys.argv[2]))
