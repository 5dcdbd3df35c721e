"""One call of a step, which is made only if no earlier attempt has left a receipt for it.

Each value in a flow has a tag: a hash of the call that made it, and of the files which that call
wrote. A call is known by its step and the tags of its arguments. So equal calls are recognised in
another process or run without comparing values, and whatever follows from a changed file is new.
"""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from beam_jobs import storage
from beam_jobs.job import monitor
from beam_jobs.job.run import Run
from beam_jobs.runtime import receipts
from beam_jobs.runtime.receipts import Receipt

Step = Callable[..., Iterable[Any]]
Item = tuple[str, Any]  # a tag, and the value

OUTSIDER = ""  # the tag of a value that no step has made


@dataclass(frozen=True)
class Call:
    run: Run
    name: str
    step: Step

    def make(self, arguments: Sequence[Item]) -> tuple[list[Item], monitor.Journal]:
        key, values = _hash(self.name, *(tag for tag, _ in arguments)), [v for _, v in arguments]
        with monitor.of(self.run.name).step():
            receipt = self._once(key, values) if self.run.keeps_receipts else self._perform(values)
        tag = _hash(key, *map(str, sorted(receipt.checksums.values())))
        return [(f"{tag}.{n}", value) for n, value in enumerate(receipt.results)], receipt.journal

    def has_gathered_outsiders(self) -> bool:
        return receipts.find(self.run, _hash(self.name, listed([])[0])) is not None

    def _once(self, key: str, values: Sequence[Any]) -> Receipt:
        try:
            if not (receipt := self._replay(key)):
                receipt = self._perform(values)
                receipts.save(self.run, key, receipt)
        except Exception as error:
            # A second attempt at this call may have ended first, and released its input.
            if not (receipt := self._replay(key)):
                receipts.check_not_lost(self.run, error)
                raise
        storage.delete(map(self.run.scratch, receipt.journal.released))
        return receipt

    def _perform(self, values: Sequence[Any]) -> Receipt:
        with monitor.new_journal() as journal, receipts.checksums(self.run) as checksums:
            return Receipt(list(self.step(self.run, *values)), checksums, journal)

    def _replay(self, key: str) -> Receipt | None:
        if receipt := receipts.find(self.run, key):
            for report in receipt.journal.progress:
                monitor.of(self.run.name).report(*report)
        return receipt


def listed(items: Iterable[Item]) -> Item:
    """Many items as one, whatever order they came in."""
    ordered = sorted(items, key=lambda item: item[0])
    return _hash("".join(tag for tag, _ in ordered)), [value for _, value in ordered]


def grouped(key: Any, items: Iterable[Item]) -> Item:
    tag, values = listed(items)
    return tag, (key, values)


def _hash(*parts: str) -> str:
    return hashlib.blake2b("\n".join(parts).encode(), digest_size=12).hexdigest()
