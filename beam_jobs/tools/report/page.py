"""The report's sections, in order."""

import importlib.resources
import itertools
import json
from collections.abc import Iterator, Mapping

from beam_jobs import storage
from beam_jobs.dataset import damage
from beam_jobs.dataset.manifest import Manifest, Split
from beam_jobs.dataset.read.collection import Datasets
from beam_jobs.dataset.read.decoding import Decoders
from beam_jobs.dataset.read.opening import Data
from beam_jobs.tools import wording
from beam_jobs.tools.report import cards, excerpts, lanes
from beam_jobs.tools.report.markup import card, code, meter, note, table, text
from beam_jobs.tools.report.sampling import Sample, sample_splits
from beam_jobs.tools.wording import byte_size

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_SPLIT_COLOURS = ("#4c7fd6", "#e8a23b", "#4fae86", "#a575cf", "#d9738f")
_MOST_CARDS = 300
_MOST_DRAWINGS = 6
_MOST_RATES = 200
_MOST_REJECTS = 50
_MOST_WARNINGS = 20


def render_report(datasets: Datasets) -> str:
    folder, manifest = datasets.first.folder, datasets.first.manifest
    sections = {
        "Splits": _splits(manifest),
        **dict(_sections_of_records(datasets)),
        "Missing and out of vocabulary": _rates(manifest),
        "Rejected rows": _rejects(folder, manifest),
    }
    style = importlib.resources.files(__package__).joinpath("style.css").read_text()
    shown = list(enumerate((title, body) for title, body in sections.items() if body))
    name = text(folder.rpartition("/")[2])
    return "\n".join(
        [
            '<!doctype html><html lang="en"><head><meta charset="utf-8">',
            f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
            '<meta name="viewport" content="width=device-width,initial-scale=1">',
            f"<title>{name} · beam-jobs</title><style>{style}</style></head><body><h1>{name}</h1>",
            _origin(folder, manifest),
            f"<nav>{''.join(f'<a href=#s{n}>{title}</a>' for n, (title, _) in shown)}</nav>",
            *_overview(manifest),
            *(f'<h2 id="s{n}">{title}</h2>{body}' for n, (title, body) in shown),
            "</body></html>\n",
        ]
    )


def _sections_of_records(datasets: Datasets) -> Iterator[tuple[str, str]]:
    manifest, decoders = datasets.first.manifest, datasets.decoders
    samples = sample_splits(datasets.first)
    if manifest.layout.has_lanes:
        yield "Lanes", "".join(_lanes(manifest, samples))
    yield "Samples", _samples(datasets)
    for name, sample in [(name, each) for name, each in samples.items() if len(each.rows)][:1]:
        if manifest.layout.has_lanes:
            yield "Text", excerpts.lane_texts(Data(datasets, name))
        yield "Images", "".join(cards.image_cards(decoders, sample))
        values = _cards(decoders, sample, with_vocabulary=False)
        yield "Values", _scope(manifest, name, sample) + values
        yield "Vocabularies", _cards(decoders, sample, with_vocabulary=True)


def _origin(folder: str, manifest: Manifest) -> str:
    inputs = manifest.inputs
    source = inputs.bytes and wording.files(code(inputs.first[0]), inputs.count, inputs.bytes)
    written = note(f"{code(folder)}, written {text(manifest.created)}")
    return written + note(f"from {source}" if source else "")


def _overview(manifest: Manifest) -> Iterator[str]:
    splits = manifest.splits.values()
    tiles = {f"rows {kind}": f"{count:,}" for kind, count in manifest.row_counts.items()}
    tiles[_unit(manifest)] = f"{sum(map(_elements, splits)):,}"
    tiles["on disk"] = byte_size(sum(split.bytes for split in splits))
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
        rows.append((label, f"{split.rows:,}", f"{share:.1%}", *counts, byte_size(split.bytes)))
    head = ("split", "rows", "share", _unit(manifest), "dropped", "shards", "size")
    return card(f'<div class="shares">{"".join(shares)}</div>', table(head, rows, range(1, 7)))


def _unit(manifest: Manifest) -> str:
    return manifest.layout.name if manifest.layout.cell_shape else "records"


def _elements(split: Split) -> int:
    return split.records if split.samples is None else split.samples


def _samples(datasets: Datasets) -> str:
    manifest = datasets.first.manifest
    names = [name for name, split in manifest.splits.items() if split.samples][:_MOST_DRAWINGS]
    shown = "".join(each for name in names for each in excerpts.sample_cards(Data(datasets, name)))
    settings = ", ".join(f"{key} {value}" for key, value in manifest.layout.settings.items())
    legend = note(f"{excerpts.LEGEND} · {settings} · in raw units")
    return shown and f'{legend}<div class="cards">{shown}</div>'


def _lanes(manifest: Manifest, samples: Mapping[str, Sample]) -> Iterator[str]:
    yield note(lanes.LEGEND)
    for name, sample in itertools.islice(samples.items(), _MOST_DRAWINGS):
        layout, split = manifest.grid(name), manifest.splits[name]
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


def _scope(manifest: Manifest, name: str, sample: Sample) -> str:
    written, read = manifest.splits[name].written, len(sample.rows)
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
    )


def _cards(decoders: Decoders, sample: Sample, with_vocabulary: bool) -> str:
    own = decoders.without_targets
    chosen = [each for each in own if bool(each.feature.vocabulary_size) == with_vocabulary]
    shown = "".join(cards.feature_card(each, sample) for each in chosen[:_MOST_CARDS])
    more = note(f"and {len(chosen) - _MOST_CARDS:,} more") if len(chosen) > _MOST_CARDS else ""
    return shown and f'<div class="cards">{shown}</div>{more}'


def _rates(manifest: Manifest) -> str:
    found = sorted(wording.gaps(manifest), key=lambda gap: -gap.rate)
    if not found:
        return card("No value is missing or out of vocabulary.")
    rows = (
        (text(feature), text(name), kind, f"{count:,}", f"{rate:.2%}", meter(rate))
        for kind, name, feature, count, rate in found[:_MOST_RATES]
    )
    more = note(f"and {len(found) - _MOST_RATES:,} lower ones") if found[_MOST_RATES:] else ""
    return card(table(("feature", "split", "kind", "rows", "rate", ""), rows, (3, 4)), more)


def _rejects(folder: str, manifest: Manifest) -> str:
    count, path = manifest.rows.rejected, storage.join(folder, manifest.rejected)
    if not count:
        return card("No row was rejected.")
    with damage.reading(path), storage.open_file(path) as file:
        rejects = list(map(json.loads, itertools.islice(file, _MOST_REJECTS)))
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
