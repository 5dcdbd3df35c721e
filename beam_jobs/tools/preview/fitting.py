"""The width of each vocabulary, and whether the train split has what the job needs to learn."""

import dataclasses

import pyarrow as pa

from beam_jobs.job.run import Run
from beam_jobs.pipeline.fit import learning
from transforms.features.specs import FeatureSpec


def fit(run: Run, train: pa.Table, is_whole: bool) -> list[FeatureSpec]:
    """The specs with vocabularies of the right size. What a sample lacks may yet come."""
    fitted = []
    for spec in run.specs:
        if spec.learns_vocabulary:
            counts = (
                learning.tokens_of(train, spec)
                .drop_null()
                .value_counts()
                .field("counts")
                .to_numpy()
            )
            if is_whole:
                learning.check_vocabulary(run.job, spec.name, counts)
            size = max(learning.vocabulary_size(run.job, spec.name, counts), 1)
            spec = dataclasses.replace(spec, vocabulary=(b"",) * size)
        elif spec.needs_moments and is_whole:
            learning.check_moments(spec.name, learning.measure(train, spec))
        fitted.append(spec)
    return fitted
