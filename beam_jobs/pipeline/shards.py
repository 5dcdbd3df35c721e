"""Encodes the rows, and writes them as shards of records."""

from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsDict, AsSingleton

from beam_jobs.blocks import writing
from beam_jobs.blocks.writing import Planning, ShardSettings, SplitTotals
from beam_jobs.job.work import WorkFolder
from beam_jobs.runtime.tasks import Deal, Do, Given


class WriteShards(beam.PTransform):
    """Encodes the rows, and writes them as shards of records.

    It takes the `Streams` to write, the `Fitted`, the `InputCounts`, and the `Streams` that have
    the scan's counts. It gives the `RecordPlan` and the splits' totals.

    One task plans the records. Each shard is then a task of its own, which carries only the blocks
    that it reads, and leaves a marker by which a resumed run skips it.
    """

    def __init__(
        self, work: Given[WorkFolder], planning: Given[Planning], settings: Given[ShardSettings]
    ) -> None:
        super().__init__()
        self._work, self._planning, self._settings = work, planning, settings

    def expand(self, inputs: Any) -> beam.PCollection:
        streams, (fitted, counts, scanned) = inputs[0], map(AsSingleton, inputs[1:])
        work = self._work
        plan = streams | Do(writing.plan_records, work, fitted, counts, scanned, self._planning)
        totals = (
            plan
            | Do(writing.list_shards, work, AsSingleton(streams))
            | Deal()
            | Do(writing.write_shard, work, self._settings, fitted)
            | "KeyBySplit" >> beam.Map(lambda written: (written.split, SplitTotals.of(written)))
            | "AddUp" >> beam.CombinePerKey(lambda each: SplitTotals.add(each))
        )
        return plan | "WithTotals" >> beam.Map(lambda own, sums: (own, dict(sums)), AsDict(totals))
