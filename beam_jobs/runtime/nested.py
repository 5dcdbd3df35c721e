"""A pipeline within a task, for tf.Transform where the workers share no folder that it reaches."""

import os
import pickle
import tempfile
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import apache_beam as beam

from beam_jobs import storage
from beam_jobs.job.work import WorkFolder
from beam_jobs.runtime import patches, runners, tasks


def run(work: WorkFolder, elements: Iterable[Any], transform: beam.PTransform) -> list[Any]:
    """What `transform` makes of the elements, on the local runner in this process."""

    def run_pipeline(path: str) -> None:
        with patches.file_system_options_kept():
            pipeline = runners.make_pipeline()
        outputs = pipeline | beam.Create(elements, reshuffle=False) | transform
        listed = outputs | tasks.Gather()
        listed | beam.Map(lambda result: storage.write(path, pickle.dumps(result)))
        runners.execute(pipeline)

    # In a thread of its own, since Beam keeps the running task's state per thread.
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(1) as thread:
        path = os.path.join(folder, "outputs")
        try:
            thread.submit(run_pipeline, path).result()
        except Exception as error:
            raise tasks.cause_of(work, error) from None
        return list(pickle.loads(storage.read(path)))
