"""A table written in a random dialect reads as exactly that table, or the job stops."""

import random
from collections import Counter

from beam_jobs.errors import DataError, JobError

WORDS = ["sun", "rain", "São", "a b", "x, y", "p;q", "u|v", "two\nlines", '5" disk', "#1", "042"]
STRAY = ['"open', '"Hi" she said', 'shut"', '""x']
TITLES = ["Report", "Weather, by city", "# note: a;b", "", "Exported,2020-01-31", '12" of rain']
KINDS = {
    "text": {"dtype": "string"},
    "whole": {"dtype": "int64", "fill": "0"},
    "real": {"fill": "0"},
}


def draw_value(chance, kind, words):
    if chance.random() < 0.08:
        return None
    if kind == "text":
        return chance.choice(words)
    return chance.randint(-50, 3000) if kind == "whole" else chance.randint(-800, 16000) / 8


def spell(value, delimiter, decimal, quoting):
    text = "" if value is None else str(value)
    if isinstance(value, float):
        text = text.replace(".", decimal)
    needs_quotes = not text and delimiter == " " or any(c in text for c in delimiter + '"\n')
    is_quoted = quoting == "all" or quoting == "minimal" and needs_quotes
    return '"' + text.replace('"', '""') + '"' if is_quoted else text


def draw_file(chance):
    """The bytes, the features and input keys of a job, and the columns that it should give."""
    kinds = chance.choices(list(KINDS), k=chance.choice([1, 1, 2, 3, 5]))
    delimiter, quoting = chance.choice(",,;\t| "), chance.choice(["minimal", "all", "never"])
    decimal = chance.choice(".,") if delimiter == ";" or quoting != "never" else "."
    words = WORDS
    if quoting == "never":
        stray = STRAY if len(kinds) > 1 else STRAY[:2]  # in one column, "open and shut" is a value
        words = [word for word in WORDS + stray if delimiter not in word and "\n" not in word]
    rows = [
        [draw_value(chance, kind, words) for kind in kinds]
        for _ in range(chance.choice([1, 2, 3, 30]))
    ]
    # A row without any value is none, and at the end of one column it cannot be seen.
    rows = [row for row in rows if any(value is not None for value in row)] or [
        ["sun" if kind == "text" else 1 for kind in kinds]
    ]
    has_header = chance.random() < 0.75
    names = [f"{'ntxyz'[place]} val" if has_header else f"c{place}" for place in range(len(kinds))]
    names = [name.replace(" ", "_" if delimiter == " " else " ") for name in names]
    lines = [
        delimiter.join(spell(v, delimiter, decimal, quoting) for v in row) for row in [names, *rows]
    ]
    if not has_header:
        del lines[0]
    elif len(kinds) > 1 or kinds != ["text"]:  # else a title or a second header is a value too
        if chance.random() < 0.1:
            lines.insert(chance.randint(1, len(lines)), lines[0])
        if chance.random() < 0.1:
            lines.insert(0, lines.pop())
            rows.insert(0, rows.pop())
        lines[:0] = chance.sample(TITLES, chance.choice([0, 0, 1, 3]))
    end = chance.choice(["\n", "\r\n"])
    content = (end.join(lines) + chance.choice(["", end, end * 2])).encode(
        chance.choice(["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
    )
    used = chance.sample(range(len(kinds)), chance.randint(1, len(kinds)))
    options = {} if has_header else {"header": False}
    if (
        not has_header
        and chance.random() < 0.5
        or not has_header
        and (delimiter == " " or len(rows) < 3 or len(kinds) == 1 or decimal == ",")
    ):
        options["delimiter"] = delimiter  # few bare rows may well be another table
    columns = {
        names[place]: [
            row[place].encode() if isinstance(row[place], str) else row[place] for row in rows
        ]
        for place in used
    }
    return content, {names[place]: KINDS[kinds[place]] for place in used}, options, columns


def test_the_exact_table_or_a_stop(read, write):
    outcomes = Counter()
    for seed in [*range(500), 2486]:
        chance = random.Random(seed)
        content, features, options, columns = draw_file(chance)
        try:
            result = read(
                write(content),
                features,
                task_bytes=len(content) // chance.choice([1, 1, 2]),
                **options,
            )
        except (JobError, DataError):
            outcomes["stopped"] += 1
            continue
        outcomes["stopped" if result.bad else "read"] += 1
        if not result.bad:
            assert {name: result[name] for name in columns} == columns, (seed, content, options)
    assert outcomes["read"] > 2 * outcomes["stopped"] > 0
