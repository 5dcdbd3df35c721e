"""What becomes of a source row: `where` keeps it or not, `steps` and `tokenize` unfold it.

This module matches those keys to the columns that the job uses, and `rules` applies them.
"""

import fnmatch
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

import pyarrow as pa

from beam_jobs.config import Job
from beam_jobs.config.feature import Span
from beam_jobs.config.rows import LOSS, TOKEN
from beam_jobs.config.scalars import INTEGER_RANGES
from beam_jobs.errors import JobError, suggest
from beam_jobs.inputs.columns import START, Column, feature_column, requested_columns
from beam_jobs.inputs.memory import is_unordered
from beam_jobs.inputs.raw import FILE, STEP_START, Raw, is_bytes, is_list, is_text, loose_name
from beam_jobs.inputs.resolve import Resolver
from beam_jobs.inputs.rows import aggregated, where
from beam_jobs.inputs.rows.rules import RowRules
from beam_jobs.inputs.rows.steps import StepColumn, Steps
from beam_jobs.inputs.rows.tokens import Tokenizer
from beam_jobs.inputs.values import lists, tensors
from beam_jobs.inputs.values.cells import cells_of

__all__ = ["RowRules", "columns_to_read", "loss_column", "settle", "without_rows"]


def columns_to_read(job: Job) -> list[Column]:
    """The columns that the job asks for or tests, with the text in place of its tokens."""
    columns = requested_columns(job)
    tested = where.columns_of(job.input, columns)
    tested = [replace(column, first_year=job.input.first_year) for column in tested]
    tested += aggregated.tested_columns(job, columns).values()
    if keys := job.input.tokenize:
        columns = [c for c in columns if not any(c.sources == (name,) for name in keys.outputs)]
        for name, key in keys.sources.items():
            columns.append(Column(f"document/{name}", (name,), "string", f"input.tokenize.{key}"))
    return columns + tested


def loss_column(job: Job, columns: Iterable[Column]) -> str | None:
    """The column that has the `loss` of a prompt or a chat as flags, if a feature reads that."""
    has_loss = job.input.tokenize and LOSS in job.input.tokenize.outputs
    flags = (c.name for c in columns if c.sources == (LOSS,) and c.arrow_type == pa.bool_())
    return next(flags, None) if has_loss else None


def without_rows(job: Job) -> RowRules:
    """The rules for an empty input, whose dataset still keeps its tokenizer."""
    keys = job.input.tokenize
    return RowRules(steps=Steps((), frozenset(), False, Tokenizer.of(keys)) if keys else None)


def settle(
    job: Job,
    read: Sequence[Column],
    names: Iterable[str],
    scan: Callable[[str | None], Iterable[Raw]],
) -> tuple[RowRules, list[Column], Resolver]:
    """The rules; the job's columns, as a step has them; and what resolves those.

    `read` are the `columns_to_read` with their spans expanded, and `names` all the input's columns.
    `scan` gives the input from its start: one column, or for None all that are read.
    """
    options, by_name = job.input, {column.name: column for column in read}
    columns = [by_name.get(column.name, column) for column in requested_columns(job)]
    columns += [by_name[column.name] for column in aggregated.tested_columns(job, ()).values()]
    if not options.where and not options.has_steps:
        resolver = Resolver(scan)
        return RowRules(), aggregated.with_tests(job, columns, resolver), resolver

    steps = None
    if options.has_steps:
        steps, columns = _settle_steps(job, columns, list(names), next(iter(scan(None))))
    tested = Resolver(scan)
    tests = [
        where.Test(tested.resolve(by_name[where.PREFIX + name]), rule)
        for name, rule in options.where.items()
    ]
    rules = RowRules(tuple(tests), steps, may_reject=job.bad_rows.max > 0)
    head = rules.head_of(lambda: scan(None))
    resolver = Resolver(lambda _: head())
    return rules, aggregated.with_tests(job, columns, resolver), resolver


def _settle_steps(
    job: Job, columns: list[Column], names: list[str], first: Raw
) -> tuple[Steps, list[Column]]:
    options, sequence = job.input, job.sequence
    tokenizer = Tokenizer.of(options.tokenize) if options.tokenize else None
    found = {name: StepColumn(name) for name in (tokenizer.keys.outputs if tokenizer else ())}
    entries, settled = list(_entries(job, names)), []
    for column in columns:
        if tokenizer and column.sources == (TOKEN,):
            _check_tokens(job, column, tokenizer)
        elif _is_range(column.source_names, entries):
            cells = column.source_names
            column = replace(column, sources=(f"{cells[0]} to {cells[-1]}",))
            _add(found, column, column.source_names[0], cells)
        else:
            for name in column.source_names:
                if not any(_covers(entry, name) for entry in entries):
                    continue
                if (step := _tensor_step(column, name, first)) is None:
                    _add(found, column, name)
                else:
                    shape = step if column.shape is None else column.shape
                    column = replace(column, decode=None, shape=shape)
                    step = shape if len(shape) == len(step) else step
                    found[name] = StepColumn(name, math.prod(step or shape), tensor_step=step)
        settled.append(column)
    settled = [
        replace(c, is_repeated=True) if found.keys().isdisjoint(c.source_names) else c
        for c in settled
    ]
    used = {name for column in settled for name in column.source_names}
    _check_steps(job, found, used, names, first)
    ordering = {name for c in settled if c.name.startswith("order/") for name in c.source_names}
    if is_unordered(job) and not (sequence.series_by and ordering & found.keys()):
        raise JobError(
            "A PCollection has no order, so its steps need `sequence.series_by`, and an "
            "`order_by` column that has steps."
        )
    if not (sequence.series_by or sequence.series_per_file or sequence.starts_when):
        settled.append(Column(START, (STEP_START,), "bool", "input"))
    repeated = frozenset({*used, FILE} - found.keys())
    return Steps(tuple(found.values()), repeated, options.trim, tokenizer), settled


def _entries(job: Job, names: list[str]) -> Iterator[str | Span]:
    """`input.steps`, in which the name of a feature that is no column stands for its `from`."""
    for entry in job.input.steps:
        feature = job.features.get(entry) if isinstance(entry, str) else None
        if not feature or not feature.sources or any(_covers(entry, name) for name in names):
            yield entry
        else:
            yield from [feature.sources] if isinstance(feature.sources, Span) else feature.sources


def _covers(entry: str | Span, name: str) -> bool:
    if isinstance(entry, Span):
        return False
    pattern = entry.replace("[", "[[]").replace("?", "[?]")
    is_same = loose_name(entry) == loose_name(name)
    return is_same or fnmatch.fnmatchcase(name, pattern) or name.startswith(f"{entry}.")


def _is_range(names: Sequence[str], entries: Sequence[str | Span]) -> bool:
    ends = loose_name(names[0]), loose_name(names[-1])
    spans = (entry for entry in entries if isinstance(entry, Span))
    return any(ends == (loose_name(span.first), loose_name(span.last)) for span in spans)


def _tensor_step(column: Column, name: str, first: Raw) -> tuple[int, ...] | None:
    """The shape of a step, if each row has one tensor for all its steps and not one for each."""
    if column.decode != "tensor" or name not in first.columns:
        return None
    values, counts, levels = lists.elements_of(first.columns[name])
    if (
        not is_bytes(values.type)
        or counts.max() > 1
        or (levels and not first.spelling.wraps_values)
    ):
        return None
    forms = (tensors.tensor_form(value.as_py() or b"") for value in values)
    shape = next((form[1] for form in forms if form), ())
    return shape[1:] if shape and shape != column.shape else None


def _add(
    found: dict[str, StepColumn], column: Column, name: str, cells: tuple[str, ...] = ()
) -> None:
    """Notes in `found` that `column` reads steps from `name`, and how many values a step has.

    The `shape` of a decoded value is that of what its bytes hold, not of the list.
    """
    count = len(column.source_names)
    is_stacked_evenly = count == 1 or (column.shape or ())[:1] == (count,)
    width = column.size // count if is_stacked_evenly and not column.decode else 1
    earlier = found[name].width if name in found else 1
    if 1 not in (width, earlier) and width != earlier:
        raise JobError(
            f"{column.setting}: its `shape` makes {width} values of {name!r} a step, and that of "
            f"another feature {earlier}."
        )
    found[name] = StepColumn(name, max(width, earlier), cells, column.dtype == "string")


def _check_tokens(job: Job, column: Column, tokenizer: Tokenizer) -> None:
    feature = job.features.get(column.name.removeprefix(feature_column("")))
    if tokenizer.keys.gives_text and feature and not (feature.encode or feature.dtype):
        raise JobError(f"{column.setting}: {tokenizer.keys.by} are text. Set `encode: index`.")
    held = INTEGER_RANGES.get(column.dtype)
    if held and not tokenizer.keys.gives_text and tokenizer.highest not in held:
        raise JobError(
            f"{column.setting}: tokens go up to {tokenizer.highest:,}, which {column.dtype} cannot "
            f"hold. Set `dtype: {'uint16' if tokenizer.highest < 2**16 else 'int32'}`."
        )


def _check_steps(
    job: Job, found: dict[str, StepColumn], used: set[str], names: list[str], first: Raw
) -> None:
    options = job.input
    for entry in _entries(job, names):
        if isinstance(entry, Span):
            if not any(c.cells and _is_range(c.cells, [entry]) for c in found.values()):
                span = f"{{first: {entry.first}, last: {entry.last}}}"
                raise JobError(f"input.steps: no feature reads the range. Give one `from: {span}`.")
        elif not any(_covers(entry, name) for name in (*used, *names)):
            raise JobError(f"input.steps: there is no column {entry!r}. {suggest(entry, names)}")
    if not used & found.keys():
        needed = f"the column `{TOKEN}`" if options.tokenize else "any of its columns"
        key = "tokenize" if options.tokenize else "steps"
        raise JobError(f"input.{key}: no feature reads {needed}. Add one that does.")
    for name in options.where:
        if name in found or any(_covers(entry, name) for entry in options.steps):
            raise JobError(f"input.where tests whole source rows, but {name!r} has steps.")
    if first.detected.get("document") == "file" and (used - found.keys() or options.where):
        raise JobError(
            f"A whole text file is too large a value to test or to repeat. Use only `{TOKEN}`, or "
            "set `input.document` to line or paragraph."
        )
    for name, column in found.items():
        if _are_single(column, first):
            raise JobError(
                f"input.steps covers {name!r}, which holds single values and no lists. Name only "
                "the columns that hold lists, as the others repeat on each step; or, if each "
                "column is a step, give their range as {first: ..., last: ...}."
            )


def _are_single(column: StepColumn, raw: Raw) -> bool:
    """Whether the cells of a column hold single values rather than lists.

    A cell may spell a list as [a, b], and one of numbers also as 1 2 3.
    """
    values = cells_of(raw, column.name).drop_null()
    if not len(values) or is_list(values.type) or column.tensor_step is not None:
        return False
    if not is_text(values.type) or (is_bytes(values.type) and not raw.spelling.encoding):
        return True
    are_several = len(lists.split_text(values, raw.spelling).flatten()) > len(values)
    return not lists.is_bracketed(values) and (column.holds_text or not are_several)
