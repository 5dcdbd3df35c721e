"""One page about a dataset, which needs no network and runs no script."""

import importlib.resources
import itertools
import json
from collections.abc import Iterator, Mapping

from beam_jobs import storage
from beam_jobs.dataset import damage
from beam_jobs.dataset.manifest import Manifest, describe
from beam_jobs.dataset.read.collection import Datasets
from beam_jobs.dataset.read.decoding import Decoder
from beam_jobs.dataset.read.opening import Data
from beam_jobs.tools import wording
from beam_jobs.tools.report import cards, drawings
from beam_jobs.tools.report.excerpt import Excerpt, read_excerpts
from beam_jobs.tools.report.markup import card, code, colour, legend, meter, note, table, text
from beam_jobs.tools.wording import byte_size

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_MOST_CARDS = 300
_MOST_DRAWINGS = 6
_MOST_COMPARED = 3  # splits in a histogram
_MOST_RATES = 200
_MOST_REJECTS = 50
_MOST_WARNINGS = 20


def render_report(folder: str) -> str:
    manifest = describe(folder)
    sections = {
        "Splits": _splits(manifest),
        "Documents": _documents(manifest),
        **dict(_sections_of_records(Datasets(folder))),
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
    layout, excerpts = manifest.layout, read_excerpts(datasets.first)
    drawn = "".join(
        each
        for name, excerpt in itertools.islice(excerpts.items(), _MOST_DRAWINGS)
        for each in drawings.draw(layout.draw_split(Data(datasets, name)), excerpt)
    )
    settings = note(text(wording.settings(layout.settings)))
    yield layout.name.capitalize(), drawn and f'{settings}<div class="cards">{drawn}</div>'
    filled = [(name, excerpt) for name, excerpt in excerpts.items() if len(excerpt.rows)]
    if compared := dict(filled[:_MOST_COMPARED]):
        yield "Images", "".join(cards.image_cards(decoders, filled[0][1]))
        zone = manifest.job["input"].get("timezone")
        own = [each for each in decoders.without_targets if not each.has_token_numbers]
        values = _cards([each for each in own if not each.feature.vocabulary_size], compared, zone)
        yield "Values", values and _scope(manifest, compared) + values
        yield "Vocabularies", _cards([d for d in own if d.feature.vocabulary_size], compared, zone)


def _origin(folder: str, manifest: Manifest) -> str:
    inputs = manifest.inputs
    source = inputs.bytes and wording.files(code(inputs.first[0]), inputs.count, inputs.bytes)
    written = note(f"{code(folder)}, written {text(manifest.created)}")
    return written + note(f"from {source}" if source else "")


def _overview(manifest: Manifest) -> Iterator[str]:
    splits = manifest.splits.values()
    tiles = {f"rows {kind}": f"{count:,}" for kind, count in manifest.row_counts.items()}
    if elements := sum(manifest.layout.counts(s).get(manifest.layout.name) or 0 for s in splits):
        tiles[manifest.layout.name] = f"{elements:,}"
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
    splits, cells = manifest.splits.values(), wording.split_rows(manifest)
    bars = (
        f'<i class="{colour(n)}" style="flex:{each.rows}"></i>' for n, each in enumerate(splits)
    )
    rows = (
        (legend({colour(n): row["split"]}), *map(text, list(row.values())[1:]))
        for n, row in enumerate(cells)
    )
    zone = "from" in cells[0] and manifest.job["input"].get("timezone")
    return card(
        f'<div class="shares">{"".join(bars)}</div>',
        table(list(cells[0]), rows, range(1, len(cells[0]))),
        note(f"Times are those of {text(zone)}." if zone else ""),
    )


def _documents(manifest: Manifest) -> str:
    lines = wording.about_documents(manifest)
    return card(*(f"<p>{line[0].upper()}{line[1:]}.</p>" for line in lines)) if lines else ""


def _scope(manifest: Manifest, excerpts: Mapping[str, Excerpt]) -> str:
    """The legend of the histograms, which says how much of each split they show."""
    words = {}
    for number, (name, excerpt) in enumerate(excerpts.items()):
        written, read = manifest.splits[name].written, len(excerpt.rows)
        scope = "all" if read >= written - manifest.rows.inserted else f"{read:,} of"
        words[colour(number)] = f"{name}, {scope} {written:,} rows"
    targets = (
        f" {code(target)} is {code(feature.target_of)} at +{feature.shift}."
        for target, feature in manifest.features.items()
        if feature.target_of
    )
    about = "Filled values are included." + "".join(itertools.islice(targets, _MOST_CARDS))
    return note(f"{legend(words)} · {about}")


def _cards(decoders: list[Decoder], excerpts: Mapping[str, Excerpt], zone: str | None) -> str:
    shown = "".join(cards.feature_card(each, excerpts, zone) for each in decoders[:_MOST_CARDS])
    more = note(f"and {len(decoders) - _MOST_CARDS:,} more") if len(decoders) > _MOST_CARDS else ""
    return shown and f'<div class="cards">{shown}</div>{more}'


def _rates(manifest: Manifest) -> str:
    found = sorted(wording.gaps(manifest), key=lambda gap: -gap.rate)
    if not found:
        return ""
    rows = (
        (text(feature), text(name), kind, f"{count:,}", f"{rate:.2%}", meter(rate))
        for kind, name, feature, count, rate in found[:_MOST_RATES]
    )
    more = note(f"and {len(found) - _MOST_RATES:,} lower ones") if found[_MOST_RATES:] else ""
    return card(table(("feature", "split", "kind", "rows", "rate", ""), rows, (3, 4)), more)


def _rejects(folder: str, manifest: Manifest) -> str:
    count, path = manifest.rows.rejected, storage.join(folder, manifest.rejected)
    if not count:
        return ""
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
