"""What a row operation is, and how a list of them runs.

Rows come sorted by series and then by time, cut into tables at any row. No table is empty. What an
operation gives must not depend on where the cuts are.
"""

import abc
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from beam_jobs.errors import DataError
from beam_jobs.transforms.rows import tables

Applied = tuple[Iterable[pa.Table], Any]  # the rows that come out, and the carry for the next table


class Operation(abc.ABC):
    """A pure function of a table, and of what the rows before it carry.

    It gets whole series, table after table. The carry is None at first, and then what the call
    before returned.
    """

    # If so, a table comes out for each that goes in, with the same rows and the same times.
    keeps_rows: ClassVar[bool] = False
    # If not, the operation carries nothing, and any worker may take any table.
    looks_back: ClassVar[bool] = True
    # If so, one that looks back needs no more of the days before than each key's last row, with
    # the columns that `days.saved_columns` names. If not, `--after` is refused.
    crosses_days: ClassVar[bool] = False
    # The count of the manifest that the difference of its rows in and out adds to.
    counted_as: ClassVar[str | None] = None
    # About how many bytes it adds to each row. Tables are cut so that they stay small with those.
    added_bytes: int = 0

    @abc.abstractmethod
    def apply(self, table: pa.Table, carry: Any) -> Applied: ...

    def finish(self, carry: Any) -> Iterable[pa.Table]:
        """Rows that were held back, after the last table."""
        return ()

    def count(self, table: pa.Table) -> Mapping[str, int]:
        """Counts of its own, for a table that came out."""
        return {}

    def review(self, counts: Mapping[str, int]) -> None:  # noqa: B027
        """Raises if the counts of a whole job show that the operation has failed."""


@dataclass(frozen=True)
class Linked:
    carries: Sequence[Any]  # one for each table
    keys: pa.Table | None = None  # the key of each `series_id`, if this operation numbers them


class SurveyedOperation(Operation):
    """An operation that needs totals, or only the row before each table.

    Each table is first surveyed alone. The surveys, which are small, are linked in one place into
    a carry for each table. So any worker may take any table, however long its series is.
    """

    looks_back = False
    rounds: ClassVar[int] = 1  # of surveying and linking
    reads_ids: ClassVar[bool] = False  # a survey sees keys and times, and ids only on request

    @abc.abstractmethod
    def survey(self, table: pa.Table, before: pa.Table | None, carry: Any) -> Any:
        """What the operation notes of a table in advance.

        `before` is the row before the table. `carry` is from the round before, or None.
        """

    @abc.abstractmethod
    def link(self, surveys: Sequence[Any]) -> Linked: ...

    def apply(self, table: pa.Table, carry: Any) -> Applied:
        """Applies the operation to a table. One that only checks leaves the rows as they are."""
        return [table], None


class RowError(DataError):
    """A fault of some rows. Whoever knows the input can add where those came from."""

    def __init__(self, problem: str, advice: str, ids: Sequence[int] = ()) -> None:
        super().__init__(f"{problem}. {advice}")
        self._parts = problem, advice, ids

    def __reduce__(self) -> tuple:
        return RowError, self._parts

    def placed(self, place_of: Callable[[int], str]) -> DataError:
        problem, advice, ids = self._parts
        places = " and ".join(place_of(each) for each in ids if each >= 0)
        return DataError(f"{problem}{places and f' ({places})'}. {advice}")


def passes(operations: Sequence[Operation]) -> list[list[Operation]]:
    """Groups operations that can share one reading of the rows, and so one survey of them."""
    groups: list[list[Operation]] = []
    for operation in operations:
        is_surveyed = isinstance(operation, SurveyedOperation)
        if not groups or (is_surveyed and not all(each.keeps_rows for each in groups[-1])):
            groups.append([])
        groups[-1].append(operation)
    return groups


def run(
    operation: Operation, parts: Iterable[pa.Table], linked: Iterable[Any], counts: Counter[str]
) -> Iterator[pa.Table]:
    """Takes consecutive tables through an operation. `linked` has a surveyed one's carries."""
    grown = 0

    def counted(results: Iterable[pa.Table]) -> Iterator[pa.Table]:
        nonlocal grown
        for result in filter(len, results):
            grown += result.num_rows
            counts.update(operation.count(result))
            yield result

    carry, carries = None, iter(linked)
    for table in parts:
        grown -= table.num_rows
        results, carry = operation.apply(table, next(carries, carry))
        yield from counted(results)
    yield from counted(operation.finish(carry))
    if operation.counted_as:
        counts[operation.counted_as] += abs(grown)


@dataclass(frozen=True)
class ScannedTable:
    table: pa.Table  # with the column `split`
    counts: Counter[str] = field(default_factory=Counter)
    keys: pa.Table | None = None  # of each `series_id`


def scan_table(operations: Sequence[Operation], table: pa.Table) -> ScannedTable:
    """Runs the operations on rows that fit into memory. They are in train, unless they say."""
    counts, keys = Counter[str](), None
    if not tables.has(table, tables.SPLIT):
        table = in_split(table, 0, table.num_rows)
    for operation in operations:
        if not table.num_rows:
            break
        linked = Linked([None])
        if isinstance(operation, SurveyedOperation):
            for _ in range(operation.rounds):
                linked = operation.link([operation.survey(table, None, linked.carries[0])])
        keys = keys if linked.keys is None else linked.keys
        table = tables.concat(list(run(operation, [table], linked.carries, counts)) or [table[:0]])
    return ScannedTable(table, counts, keys)


def in_split(table: pa.Table, split: int, rows: int) -> pa.Table:
    """With the column `split`. A table without columns does not know its `rows`."""
    labels = tables.runs(np.zeros(1, np.int64), np.array([split]), rows)
    return tables.with_columns(table, {tables.SPLIT: labels})
