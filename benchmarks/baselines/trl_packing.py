"""`prompts` with Hugging Face `datasets`: a batched `map` to tokens and masks, and TRL's packing.

TRL's own trainer tokenizes one example at a time, which is slower than this.
"""

import os
import sys
from pathlib import Path
from typing import Any

from benchmarks.workloads.documents import CONTEXT, END, PROMPT, TOKENIZER


def run(source: Path, output: Path) -> Any:
    os.environ["HF_HUB_OFFLINE"] = "1"
    import datasets
    from tokenizers import Tokenizer
    from trl import pack_dataset

    datasets.disable_progress_bars()
    tokenizer: Any = Tokenizer.from_file(str(source.with_name(TOKENIZER)))
    end = tokenizer.token_to_id(END)

    def tokenize(batch: dict[str, list[str]]) -> dict[str, list[list[int]]]:
        prompts = [PROMPT.format(question=question) for question in batch["question"]]
        texts = [prompt + answer for prompt, answer in zip(prompts, batch["answer"], strict=True)]
        encodings = tokenizer.encode_batch(texts, add_special_tokens=False)
        tokens, masks = [], []
        for prompt, encoding in zip(prompts, encodings, strict=True):
            tokens.append([*encoding.ids, end])
            first = encoding.char_to_token(len(prompt))
            masks.append([0] * first + [1] * (len(tokens[-1]) - first))
        return {"input_ids": tokens, "completion_mask": masks}

    rows = datasets.Dataset.from_json(str(source), cache_dir=str(output))
    tokens = rows.map(tokenize, batched=True, remove_columns=rows.column_names, new_fingerprint="t")
    return pack_dataset(tokens, CONTEXT, "bfd")


if __name__ == "__main__":
    run(Path(sys.argv[1]), Path(sys.argv[2]))
