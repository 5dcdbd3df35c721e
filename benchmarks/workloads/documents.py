"""Text as GPT-2's tokens, in `documents` and `prompts`; `short_documents`; one long `episode`."""

import itertools
import json
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from benchmarks.workloads.workload import Workload

CONTEXT = 1024
END = "<|endoftext|>"
PROMPT = "Q: {question}\nA: "
TOKENIZER = "gpt2-tokenizer.json"  # beside the inputs

_PARAGRAPHS_PER_DOCUMENT = 4
_FRAME = (48, 64, 3)
_FRAMES_AT_ONCE = 1000


def fetch_tokenizer(data: Path) -> Path:
    path = data / "inputs" / TOKENIZER
    if not path.exists():
        from huggingface_hub import hf_hub_download

        # As it is published, since TRL's older `tokenizers` cannot read what a newer one saves.
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(hf_hub_download("openai-community/gpt2", "tokenizer.json"), path)
    return path


def documents(megabytes: int) -> Workload:
    name = f"documents-{megabytes}"
    tokenize = {"by": f"../inputs/{TOKENIZER}", "end": END}
    return Workload(
        name=name,
        rows=megabytes,
        values_per_row=1,
        file_name=f"{name}.jsonl",
        content=lambda: _lines(megabytes * 10**6, lambda texts: {"text": "\n\n".join(texts)}),
        job={
            "input": {"tokenize": tokenize},
            "features": {"token": {"dtype": "uint16"}},
            "samples": {"context": CONTEXT, "stride": CONTEXT, "across_series": True},
        },
    )


def prompts(megabytes: int, layout: str = "packed") -> Workload:
    """Questions and answers of about GSM8K's length, packed or as one stream."""
    tokenize = {"by": f"../inputs/{TOKENIZER}", "prompt": PROMPT, "column": "answer", "end": END}
    samples: dict[str, dict[str, object]] = {
        "packed": {"pack": "best_fit"},
        "stream": {"stride": CONTEXT, "across_series": True},
    }
    return Workload(
        name=f"prompts-{megabytes}-{layout}",
        rows=megabytes,
        values_per_row=2,
        file_name=f"prompts-{megabytes}.jsonl",
        content=lambda: _lines(
            megabytes * 10**6, lambda texts: {"question": texts[0], "answer": " ".join(texts[1:3])}
        ),
        job={
            "input": {"tokenize": tokenize},
            "features": {"token": {"dtype": "uint16"}, "loss": {"dtype": "bool"}},
            "samples": {"context": CONTEXT, **samples[layout]},
        },
    )


def short_documents(count: int) -> Workload:
    """Lines of 1 to 15 bytes, so that memory shows what is held for each document."""
    return Workload(
        name=f"short-documents-{count}",
        rows=count,
        values_per_row=1,
        file_name=f"short-documents-{count}.txt",
        content=lambda: (b"x" * (1 + n * n % 15) + b"\n" for n in range(count)),
        job={
            "input": {"document": "line", "tokenize": {"by": "bytes"}},
            "features": {"token": {"dtype": "uint8"}},
            "samples": {"context": CONTEXT, "pack": "best_fit"},
        },
    )


def _lines(size: int, to_row: Callable[[list[str]], dict[str, str]]) -> Iterator[bytes]:
    """Rows made of paragraphs of Python's own manual, in random order."""
    from pydoc_data.topics import topics

    found = (text for topic in topics.values() for text in topic.split("\n\n"))
    prose = [" ".join(text.split()) for text in found if text[:1].isalpha() and len(text) > 100]
    random = np.random.default_rng(0)
    while size > 0:
        picks = random.integers(len(prose), size=_PARAGRAPHS_PER_DOCUMENT)
        line = json.dumps(to_row([prose[pick] for pick in picks])).encode() + b"\n"
        size -= len(line)
        yield line


def episode(frames: int) -> Workload:
    return Workload(
        name=f"episode-{frames}",
        rows=frames,
        values_per_row=int(np.prod(_FRAME)) + 7,
        file_name=f"episode-{frames}.hdf5",
        content=lambda: _episode(frames),
        job={
            "features": {"image": {"dtype": "uint8"}, "action": {}},
            "samples": {"context": 2, "horizon": 16, "shift": 0, "future": ["action"]},
        },
    )


def _episode(frames: int) -> Iterator[bytes]:
    import h5py

    random = np.random.default_rng(0)
    with tempfile.TemporaryFile() as file:
        with h5py.File(file, "w") as stored:
            stored["action"] = random.standard_normal((frames, 7), np.float32)
            images = stored.create_dataset("image", (frames, *_FRAME), np.uint8)
            for start, stop in itertools.pairwise([*range(0, frames, _FRAMES_AT_ONCE), frames]):
                images[start:stop] = random.integers(0, 256, (stop - start, *_FRAME), np.uint8)
        file.seek(0)
        yield from iter(lambda: file.read(1 << 22), b"")
