"""Samples: a record is a run of rows, each stored once, and a reader cuts context and future."""

from beam_jobs.dataset.layouts.samples.layout import SampleLayout

__all__ = ["SampleLayout"]
