"""Encodes the rows, and writes them as shards of records."""

from collections.abc import Sequence
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsDict, AsSingleton

from beam_jobs.blocks import writing
from beam_jobs.blocks.writing import ShardSettings, SplitTotals
from beam_jobs.config import Job
from beam_jobs.inputs import Column
from beam_jobs.job.work import WorkFolder
from beam_jobs.runtime.tasks import Deal, Do, Given


class WriteShards(beam.PTransform):
    """From the `Streams`, the `Fitted` and the `InputCounts` to the `Plan` and the splits' totals.

    One task plans the records. Each shard is then a task of its own, which carries only the blocks
    that it reads, and leaves a marker by which a resumed run skips it.
    """

    def __init__(
        self,
        work: Given[WorkFolder],
        job: Job,
        columns: Given[Sequence[Column]],
        settings: Given[ShardSettings],
        may_be_empty: bool,
    ) -> None:
        super().__init__()
        self._work, self._job, self._columns = work, job, columns
        self._settings, self._may_be_empty = settings, may_be_empty

    def expand(self, inputs: Any) -> beam.PCollection:
        work, job = self._work, self._job
        streams, (fitted, counts) = inputs[0], map(AsSingleton, inputs[1:])
        shifts = sorted({target.shift for target in job.targets.values()})
        plan = streams | Do(
            writing.plan_records, work, fitted, counts, job, self._columns, self._may_be_empty
        )
        totals = (
            plan
            | Do(writing.list_shards, work, AsSingleton(streams), shifts)
            | Deal()
            | Do(writing.write_shard, work, self._settings, fitted)
            | "KeyBySplit" >> beam.Map(lambda written: (written.split, SplitTotals.of(written)))
            | "AddUp" >> beam.CombinePerKey(lambda each: SplitTotals.add(each))
        )
        return plan | "WithTotals" >> beam.Map(lambda own, sums: (own, dict(sums)), AsDict(totals))
