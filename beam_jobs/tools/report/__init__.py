"""One page about a dataset, which needs no network and runs no script."""

from beam_jobs.tools.report.page import render_report

__all__ = ["render_report"]
