"""`--input`, `--output` and `--set`, which `run` and `plan` share."""

import argparse
from typing import Any

from beam_jobs.config.reading import parse_setting


def overrides_of(arguments: argparse.Namespace) -> list[tuple[str, Any]]:
    paths = {"input.path": arguments.input, "output.path": arguments.output}
    return [
        *((key, path) for key, path in paths.items() if path is not None),
        *map(parse_setting, arguments.set),
    ]
