"""`beam-jobs schema`."""

import argparse
import json

from beam_jobs.config.schema import job_schema


def execute(arguments: argparse.Namespace) -> None:
    print(json.dumps(job_schema(), indent=2))
