"""The tokenizer by itself, on documents that are already in memory."""

import itertools
import json

from tokenizers import Tokenizer

from benchmarks.probes.timing import rates

_DOCUMENTS = 20_000
_BATCH = 2_000


def measure(path: str, tokenizer: str, seconds: float) -> dict[str, float]:
    with open(path, encoding="utf-8") as file:
        texts = [json.loads(line)["text"] for line in itertools.islice(file, _DOCUMENTS)]
    compiled = Tokenizer.from_file(tokenizer).compile()

    def count_tokens() -> int:
        batches = (texts[start : start + _BATCH] for start in range(0, len(texts), _BATCH))
        encoded = (compiled.encode_batch(batch, add_special_tokens=False) for batch in batches)
        return sum(sum(map(len, encodings)) for encodings in encoded)

    return rates(count_tokens, count_tokens(), seconds)
