"""One call of a step, which is made only if no earlier attempt has left a receipt for it.

Each value in a flow has a tag: a hash of the call that made it, and of the files which that call
wrote. A call is known by its step and the tags of its arguments. So equal calls are recognised in
another process or run without comparing values, and whatever follows from a changed file is new.
"""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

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
        run, key = self.run, _hash(self.name, *(tag for tag, _ in arguments))
        with monitor.of(run.name).step():
            try:
                receipt = self._replay(key) or self._perform(key, arguments)
            except Exception as error:
                # A second attempt at this call may have ended first, and released its input.
                if not (found := self._replay(key)):
                    receipts.check_not_lost(run, error)
                    raise
                receipt = found
            receipts.release(run, receipt)
        tag = _hash(key, *map(str, sorted(receipt.checksums.values())))
        return [(f"{tag}.{n}", value) for n, value in enumerate(receipt.results)], receipt.journal

    def has_gathered_outsiders(self) -> bool:
        return receipts.find(self.run, _hash(self.name, listed([])[0])) is not None

    def _perform(self, key: str, arguments: Sequence[Item]) -> Receipt:
        with monitor.new_journal() as journal, receipts.checksums(self.run) as checksums:
            results = list(self.step(self.run, *(value for _, value in arguments)))
        receipt = Receipt(results, checksums, journal)
        receipts.save(self.run, key, receipt)
        return receipt

    def _replay(self, key: str) -> Receipt | None:
        if receipt := receipts.find(self.run, key):
            for stage, (done, total) in receipt.journal.progress.items():
                monitor.of(self.run.name).report(stage, done, total)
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
