"""Numbers and facts in words, as the commands and the report both put them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from beam_jobs.config.scalars import parse_number, parse_time
from beam_jobs.dataset import text as documents
from beam_jobs.dataset.layouts import figures
from beam_jobs.dataset.manifest import Feature, Manifest

_KEPT = 120  # characters at each end of a long text
_MOST_PARTS = 6


def printable(text: str) -> str:
    """Escapes control characters, so that users' data cannot steer a terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def byte_size(count: float) -> str:
    """
    >>> byte_size(999), byte_size(1_260_000)
    ('999 B', '1.3 MB')
    """
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if count < 999.95 or unit == "TB":
            break
        count /= 1000
    return f"{count:.0f} B" if unit == "B" else f"{count:,.1f} {unit}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def files(first: str, count: int, size: int) -> str:
    others = f" and {count - 1:,} more" if count > 1 else ""
    return f"{first}{others} ({byte_size(size)})"


def row_sums(counts: Mapping[str, int]) -> str:
    """
    >>> row_sums({"read": 3, "written": 2, "rejected": 1})
    '3 read = 2 written + 1 rejected'
    """
    return " = ".join(
        " + ".join(f"{counts[kind]:,} {kind}" for kind in kinds if kind in counts)
        for kinds in (
            ("read", "inserted"),
            ("written", "merged", "rejected", "filtered", "dropped"),
        )
    )


def id_range(start: int, next: int) -> str:
    return f"{start} to {next - 1}" if next > start else "none"


def settings(keys: Mapping[str, object]) -> str:
    return ", ".join(f"{key} {value}" for key, value in keys.items())


def about_documents(manifest: Manifest) -> list[str]:
    found = manifest.documents
    return documents.summary(found, documents.fill_of(manifest)) if found else []


def shortened(piece: str | figures.Marked) -> figures.Marked:
    """The first parts of a text, each without its middle if it is long, so that all are seen."""
    parts = [(piece, False)] if isinstance(piece, str) else piece
    short = [
        (f"{part[:_KEPT]} … {part[-_KEPT:]}" if len(part) > 2.5 * _KEPT else part, has_loss)
        for part, has_loss in parts[:_MOST_PARTS]
    ]
    return short + [(" …", False)] * (len(parts) > _MOST_PARTS)


def split_rows(manifest: Manifest) -> list[dict[str, str]]:
    """The table of a dataset's splits: each one's cells by their headings."""
    splits, zone = manifest.splits.values(), manifest.job["input"].get("timezone")
    spans = time_spans([(split.first_time, split.last_time) for split in splits], zone)
    rows = []
    for (name, split), span in zip(manifest.splits.items(), spans, strict=True):
        counts = {"rows": split.rows, "series": split.series, **manifest.layout.counts(split)}
        cells = {heading: "" if n is None else f"{n:,}" for heading, n in counts.items()}
        size = {"shards": f"{len(split.shards):,}", "size": byte_size(split.bytes)}
        rows.append({"split": name, **span, **cells, **size})
    return without_blank_columns(rows)


def time_spans(
    ends: Sequence[tuple[str | None, str | None]], zone: str | None
) -> list[dict[str, str]]:
    """The cells for each split's first and last time, which a manifest has in UTC or as numbers."""
    texts = [text for pair in ends for text in pair if text]
    spelled: dict[str | None, str] = {text: text for text in texts}
    if any(parse_number(text) is None for text in texts):
        micros = [parse_time(text) for text in texts]
        if None not in micros:
            local = figures.time_texts(figures.local_times(np.array(micros), zone))
            spelled = dict(zip(texts, local, strict=True))
    return [{"from": spelled.get(first, ""), "to": spelled.get(last, "")} for first, last in ends]


def without_blank_columns(rows: list[dict[str, str]]) -> list[dict[str, str]]:
    filled = dict.fromkeys(
        heading for row in rows for heading in row if any(r.get(heading) for r in rows)
    )
    return [{heading: row.get(heading, "") for heading in filled} for row in rows]


def describe_feature(feature: Feature) -> str:
    if feature.target_of:
        return f"target: {feature.target_of} at +{feature.shift}"
    if feature.vocabulary_size is None:
        return feature.encoding or ""
    return f"{feature.encoding}, vocabulary of {feature.vocabulary_size:,}"


class Gap(NamedTuple):
    kind: str
    split: str
    feature: str
    rows: int
    rate: float


def gaps(manifest: Manifest) -> Iterator[Gap]:
    """The features that some written rows have no known value of."""
    for name, split in manifest.splits.items():
        kinds = {"missing": split.missing, "out of vocabulary": split.out_of_vocabulary}
        for kind, counts in kinds.items():
            for feature, count in counts.items():
                if count:
                    yield Gap(kind, name, feature, count, count / split.written)
