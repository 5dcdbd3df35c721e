"""`beam-jobs init`."""

import argparse

from beam_jobs.tools.init import infer_job


def execute(arguments: argparse.Namespace) -> None:
    print(infer_job(arguments.data), end="")
