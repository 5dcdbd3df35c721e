"""Numbers and facts in words, as the commands and the report both put them."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from beam_jobs.dataset.manifest import Feature, Manifest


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
        for kinds in (("read", "inserted"), ("written", "rejected", "filtered", "dropped"))
    )


def id_range(start: int, next: int) -> str:
    return f"{start} to {next - 1}" if next > start else "none"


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
