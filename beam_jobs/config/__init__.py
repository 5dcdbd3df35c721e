"""The job file, frozen and validated without Beam or TensorFlow."""

from beam_jobs.config.feature import Feature
from beam_jobs.config.job import Job
from beam_jobs.config.reading import read_job

__all__ = ["Feature", "Job", "read_job"]
