"""Pieces of HTML. Users' text reaches the page through `text` only."""

import html
from collections.abc import Iterable, Mapping, Sequence

from beam_jobs.tools.wording import printable

_LONGEST = 300
_COLOURS = 5


def text(value: object) -> str:
    """A value as HTML: escaped, cut to a readable length, with control characters spelled out."""
    whole = str(value)
    return html.escape(printable(whole[:_LONGEST])) + "…" * (len(whole) > _LONGEST)


def code(value: object) -> str:
    return f"<code>{text(value)}</code>"


def note(content: str) -> str:
    return content and f'<p class="soft">{content}</p>'


def card(*parts: str) -> str:
    return f'<div class="card">{"".join(parts)}</div>'


def legend(words: Mapping[str, str]) -> str:
    """A legend of colours. `words` are by the CSS class whose colour they explain."""
    return "".join(f'<i class="key {kind}"></i>{text(word)}' for kind, word in words.items())


def meter(share: float, kind: str = "bar") -> str:
    return f'<span class="meter"><i class="{kind}" style="width:{share:.0%}"></i></span>'


def table(head: Sequence[str], rows: Iterable[Sequence[str]], numbers: Sequence[int] = ()) -> str:
    """A table of cells that are HTML already. The columns in `numbers` align to the right."""

    def line(tag: str, cells: Sequence[str]) -> str:
        styled = ((" class=n" * (n in numbers), cell) for n, cell in enumerate(cells))
        return "<tr>" + "".join(f"<{tag}{style}>{cell}</{tag}>" for style, cell in styled) + "</tr>"

    return f"<table>{line('th', head)}{''.join(line('td', row) for row in rows)}</table>"


def colour(split: int) -> str:
    """The CSS class for the split of this number."""
    return f"split{split % _COLOURS}"


def number(value: float) -> str:
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.4g}"
