"""The report's sections, in order."""

import itertools
import json
from collections.abc import Iterator, Mapping

from beam_jobs import storage
from beam_jobs.dataset.manifest import Manifest, Split
from beam_jobs.dataset.read import opening
from beam_jobs.dataset.read.dataset import Dataset
from beam_jobs.dataset.read.decoding import Decoder, Decoders
from beam_jobs.dataset.read.elements.placement import written_layout
from beam_jobs.errors import DataError
from beam_jobs.tools.report import cards, excerpts, lanes
from beam_jobs.tools.report.markup import STYLE, card, code, meter, note, size, table, text
from beam_jobs.tools.report.sampling import Sample, sample_splits

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_SPLIT_COLOURS = ("#4c7fd6", "#e8a23b", "#4fae86", "#a575cf", "#d9738f")
_MOST_CARDS = 300
_MOST_DRAWINGS = 6
_MOST_RATES = 200
_MOST_REJECTS = 50
_MOST_WARNINGS = 20


def render_report(folder: str, manifest: Manifest) -> str:
    samples, decoders = sample_splits(Dataset(folder, manifest)), Decoders(folder, manifest)
    first = next(((name, each) for name, each in samples.items() if len(each.rows)), None)
    sections = {
        "Splits": _splits(manifest),
        "Lanes": "".join(_lanes(manifest, samples)) if manifest.windows else "",
        "Samples": _samples(folder, manifest, decoders),
        "Text": "".join(excerpts.lane_texts(opening.open(folder, first[0])))
        if manifest.windows and first
        else "",
        "Images": "".join(cards.image_cards(decoders, first[1])) if first else "",
        "Values": _values(manifest, decoders, *first) if first else "",
        "Vocabularies": _cards(decoders, first[1], with_vocabulary=True) if first else "",
        "Missing and out of vocabulary": _rates(manifest),
        "Rejected rows": _rejects(folder, manifest),
    }
    shown = list(enumerate((title, body) for title, body in sections.items() if body))
    name = text(folder.rpartition("/")[2])
    return "\n".join(
        [
            '<!doctype html><html lang="en"><head><meta charset="utf-8">',
            f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
            '<meta name="viewport" content="width=device-width,initial-scale=1">',
            f"<title>{name} · beam-jobs</title><style>{STYLE}</style></head><body><h1>{name}</h1>",
            _origin(folder, manifest),
            f"<nav>{''.join(f'<a href=#s{n}>{title}</a>' for n, (title, _) in shown)}</nav>",
            *_overview(manifest),
            *(f'<h2 id="s{n}">{title}</h2>{body}' for n, (title, body) in shown),
            "</body></html>\n",
        ]
    )


def _origin(folder: str, manifest: Manifest) -> str:
    inputs = manifest.inputs
    others = f" and {inputs.count - 1:,} more" if inputs.count > 1 else ""
    return note(f"{code(folder)}, written {text(manifest.created)}") + note(
        f"from {code(inputs.first[0])}{others} ({size(inputs.bytes)})" if inputs.bytes else ""
    )


def _overview(manifest: Manifest) -> Iterator[str]:
    splits = manifest.splits.values()
    tiles = {f"rows {kind}": f"{count:,}" for kind, count in manifest.row_counts.items()}
    tiles[_unit(manifest)] = f"{sum(map(_elements, splits)):,}"
    tiles["on disk"] = size(sum(shard.bytes for split in splits for shard in split.shards))
    filled = (
        card(f'<b>{value}</b><span class="soft">{key}</span>') for key, value in tiles.items()
    )
    yield f'<div class="tiles">{"".join(filled)}</div>'
    for warning in manifest.warnings[:_MOST_WARNINGS]:
        yield f'<div class="card warning">{text(warning)}</div>'
    if (more := len(manifest.warnings) - _MOST_WARNINGS) > 0:
        yield note(f"and {more:,} more warnings, which <code>beam-jobs inspect</code> lists")


def _splits(manifest: Manifest) -> str:
    shares, rows = [], []
    for (name, split), colour in zip(manifest.splits.items(), itertools.cycle(_SPLIT_COLOURS)):
        shares.append(f'<i style="flex:{split.rows};background:{colour}"></i>')
        share = split.rows / max(manifest.rows.written + manifest.rows.dropped, 1)
        counts = (f"{count:,}" for count in (_elements(split), split.dropped, len(split.shards)))
        label = f'<i class="key" style="background:{colour}"></i>{text(name)}'
        on_disk = size(sum(shard.bytes for shard in split.shards))
        rows.append((label, f"{split.rows:,}", f"{share:.1%}", *counts, on_disk))
    head = ("split", "rows", "share", _unit(manifest), "dropped", "shards", "size")
    return card(f'<div class="shares">{"".join(shares)}</div>', table(head, rows, range(1, 7)))


def _unit(manifest: Manifest) -> str:
    return manifest.layout.name if manifest.layout.cell_shape else "records"


def _elements(split: Split) -> int:
    return split.records if split.samples is None else split.samples


def _samples(folder: str, manifest: Manifest, decoders: Decoders) -> str:
    names = [name for name, split in manifest.splits.items() if split.samples][:_MOST_DRAWINGS]
    shown = "".join(
        each
        for name in names
        for each in excerpts.sample_cards(opening.open(folder, name), decoders)
    )
    settings = ", ".join(f"{key} {value}" for key, value in manifest.layout.settings.items())
    return (
        shown
        and note(f"{excerpts.LEGEND} · {settings} · in raw units")
        + f'<div class="cards">{shown}</div>'
    )


def _lanes(manifest: Manifest, samples: Mapping[str, Sample]) -> Iterator[str]:
    yield note(lanes.LEGEND)
    for name, sample in itertools.islice(samples.items(), _MOST_DRAWINGS):
        layout, split = written_layout(manifest, name), manifest.splits[name]
        apart = "whole series" if layout.starts else f"cursors {layout.spacing:,} apart"
        facts = (
            f"{layout.windows:,} windows of {layout.time_depth:,} steps × {layout.batch_size:,} "
            f"lanes · {apart} · {layout.padding:,} cells of end padding"
        )
        if aligning := split.positions - split.rows:
            facts += f" · {aligning:,} positions that align the series"
        if layout.repeated:
            facts += f" · {layout.repeated:,} cells repeat a position"
        if (count := len(lanes.shown_lanes(layout))) < layout.batch_size:
            facts += f" · {count} lanes are drawn"
        if len(sample.records) < layout.windows:
            facts += f" · series starts are from a sample of {len(sample.records):,} windows"
        yield card(f"<h3>{text(name)}</h3>", note(facts), lanes.draw_lanes(layout, sample))
    if len(samples) > _MOST_DRAWINGS:
        yield note(f"The first {_MOST_DRAWINGS} of {len(samples)} splits are drawn.")


def _values(manifest: Manifest, decoders: Mapping[str, Decoder], name: str, sample: Sample) -> str:
    split = manifest.splits[name]
    written, read = split.rows - split.dropped, len(sample.rows)
    is_all = read >= written - manifest.rows.inserted
    scope = "all" if is_all else f"a sample of {read:,} of the"
    targets = (
        f" {code(target)} is {code(feature.target_of)} at +{feature.shift}."
        for target, feature in manifest.features.items()
        if feature.target_of
    )
    return note(
        f"From {scope} {written:,} rows of {text(name)}, filled values included."
        + "".join(itertools.islice(targets, _MOST_CARDS))
    ) + _cards(decoders, sample, with_vocabulary=False)


def _cards(decoders: Mapping[str, Decoder], sample: Sample, with_vocabulary: bool) -> str:
    chosen = {
        name: each
        for name, each in decoders.items()
        if not each.feature.target_of and bool(each.feature.vocabulary_size) == with_vocabulary
    }
    shown = "".join(itertools.islice(cards.feature_cards(chosen, sample), _MOST_CARDS))
    more = note(f"and {len(chosen) - _MOST_CARDS:,} more") if len(chosen) > _MOST_CARDS else ""
    return shown and f'<div class="cards">{shown}</div>{more}'


def _rates(manifest: Manifest) -> str:
    found = [
        (count / (split.rows - split.dropped), count, feature, name, kind)
        for name, split in manifest.splits.items()
        for kind, counts in (
            ("missing", split.missing),
            ("out of vocabulary", split.out_of_vocabulary),
        )
        for feature, count in counts.items()
        if count
    ]
    if not found:
        return card("No value is missing or out of vocabulary.")
    found.sort(key=lambda each: -each[0])
    rows = (
        (text(feature), text(name), kind, f"{count:,}", f"{rate:.2%}", meter(rate))
        for rate, count, feature, name, kind in found[:_MOST_RATES]
    )
    more = note(f"and {len(found) - _MOST_RATES:,} lower ones") if found[_MOST_RATES:] else ""
    return card(table(("feature", "split", "kind", "rows", "rate", ""), rows, (3, 4)), more)


def _rejects(folder: str, manifest: Manifest) -> str:
    count, path = manifest.rows.rejected, storage.join(folder, manifest.rejected)
    if not count:
        return card("No row was rejected.")
    try:
        with storage.open_file(path) as file:
            rejects = list(map(json.loads, itertools.islice(file, _MOST_REJECTS)))
    except (FileNotFoundError, ValueError) as error:
        raise DataError(f"{path} is missing or damaged ({error!r}).") from None
    rows = (
        (
            text("/".join((reject["file"] or "").split("/")[-2:])),
            text(reject["row"] or ""),
            text(reject["column"] or ""),
            code(reject["value"] or ""),
            text(reject["reason"]),
        )
        for reject in rejects
    )
    scope = f"The first {len(rejects)} of {count:,}; all" if count > len(rejects) else "They"
    head = ("file", "row", "column", "value", "reason")
    return card(table(head, rows, (1,)), note(f"{scope} are in {code(path)}."))
