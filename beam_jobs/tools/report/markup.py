"""Pieces of HTML. Users' text reaches the page through `text` only."""

import html
from collections.abc import Iterable, Sequence

_LONGEST = 300

STYLE = """
:root{color-scheme:light dark;--page:#f5f6f8;--card:#fff;--ink:#1c2330;--soft:#5f6b7c;
--line:#e1e5eb;--bar:#4c7fd6;--lane:#a9c4f0;--start:#14264a;--pad:#c9ced6;--bad:#d9534a;
--warn:#fff5dc}
@media(prefers-color-scheme:dark){:root{--page:#12161d;--card:#1b212b;--ink:#e4e9f1;--soft:#98a4b6;
--line:#2e3745;--lane:#38598f;--start:#fff;--pad:#4a5361;--warn:#3b3115}}
*{box-sizing:border-box}
body{margin:0 auto;max-width:1120px;padding:32px 24px 64px;background:var(--page);color:var(--ink);
font:14px/1.5 system-ui,sans-serif;overflow-wrap:anywhere}
h1{font-size:26px;margin:0}h2{font-size:18px;margin:36px 0 10px}h3{font-size:14px;margin:0}
p{margin:4px 0 10px}.soft,th,figcaption{color:var(--soft)}
nav a{margin-right:16px;color:var(--bar);text-decoration:none}
.card{background:var(--card);border:1px solid var(--line);border-radius:8px;padding:14px 16px;
margin-bottom:12px;min-width:0;overflow-x:auto}
.card .soft{font-size:12px}
.tiles,.cards{display:grid;gap:0 12px;grid-template-columns:repeat(auto-fill,minmax(320px,1fr))}
.tiles{grid-template-columns:repeat(auto-fit,minmax(140px,1fr));margin-top:18px}
.tiles b{display:block;font-size:22px}.warning{background:var(--warn)}
table{border-collapse:collapse;width:100%;font-variant-numeric:tabular-nums}
th,td{text-align:left;padding:3px 12px 3px 0;vertical-align:top}
th{font-weight:500;font-size:12px;border-bottom:1px solid var(--line);white-space:nowrap}
.n{text-align:right;white-space:nowrap}
code{font:12px ui-monospace,monospace;white-space:pre-wrap}
.meter{display:block;width:80px;height:9px;margin-top:6px}
.meter i{display:block;height:100%;min-width:1px;background:var(--bar);border-radius:2px}
svg{display:block;width:100%}svg text{fill:var(--soft);font-size:11px}
.bar{fill:var(--bar);background:var(--bar)}.lane{fill:var(--lane);background:var(--lane)}
.pad{fill:var(--pad);background:var(--pad)}.bad{fill:var(--bad);background:var(--bad)}
.start{stroke:var(--start);background:var(--start)}.axis{stroke:var(--line)}
.line{fill:none;stroke:var(--bar);stroke-width:1.5;stroke-linecap:round}
.future{stroke:#e8a23b;background:#e8a23b}
.key{display:inline-block;width:12px;height:12px;margin:0 5px -1px 14px;border-radius:2px}
.key:first-child{margin-left:0}.key.start{width:2px}
.shares{display:flex;gap:2px;height:22px;margin-bottom:10px}
.shares i{min-width:2px;border-radius:3px}
figure{display:inline-block;width:76px;margin:4px 10px 6px 0;font-size:11px;vertical-align:top}
img{width:76px;height:76px;object-fit:contain;image-rendering:pixelated;display:block}
"""


def text(value: object) -> str:
    """Escaped, cut to a readable length, and with control characters spelled out."""
    whole = str(value)
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in whole[:_LONGEST])
    return html.escape(shown) + "…" * (len(whole) > _LONGEST)


def code(value: object) -> str:
    return f"<code>{text(value)}</code>"


def note(content: str) -> str:
    return f'<p class="soft">{content}</p>'


def card(*parts: str) -> str:
    return f'<div class="card">{"".join(parts)}</div>'


def meter(share: float) -> str:
    return f'<span class="meter"><i style="width:{share:.0%}"></i></span>'


def table(head: Sequence[str], rows: Iterable[Sequence[str]], numbers: Sequence[int] = ()) -> str:
    """Of cells that are HTML already. `numbers` are the columns that align to the right."""

    def line(tag: str, cells: Sequence[str]) -> str:
        styled = ((" class=n" * (n in numbers), cell) for n, cell in enumerate(cells))
        return "<tr>" + "".join(f"<{tag}{style}>{cell}</{tag}>" for style, cell in styled) + "</tr>"

    return f"<table>{line('th', head)}{''.join(line('td', row) for row in rows)}</table>"


def number(value: float) -> str:
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.4g}"


def size(count: int) -> str:
    power = min((len(str(count)) - 1) // 3, 4)
    return f"{count / 1000**power:.{min(power, 1)}f} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"
