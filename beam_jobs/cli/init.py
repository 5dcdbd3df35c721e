"""`beam-jobs init`."""

import argparse

from beam_jobs.tools.draft import infer_job


def execute(arguments: argparse.Namespace) -> None:
    print(infer_job(arguments.data), end="")
