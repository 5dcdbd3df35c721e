"""`init`: works out from data a job that runs as it is."""

import contextlib
import copy
import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from beam_jobs import inputs
from beam_jobs.config.arrangement import TRAIN
from beam_jobs.config.rows import TEXT
from beam_jobs.errors import InputError
from beam_jobs.inputs import InputFile
from beam_jobs.inputs.formats.arrays import ArrayReader
from beam_jobs.tools.init import csv_keys, numeric, panels, sequences
from beam_jobs.tools.init.binary import guess_image_files
from beam_jobs.tools.init.draft import Draft, job_of, try_out
from beam_jobs.tools.init.guess import EPISODE_WORDS, Keys, words_of
from beam_jobs.tools.init.job_file import write_job_file
from beam_jobs.tools.init.kinds import guess_columns
from beam_jobs.tools.init.opening import Opened, find_files, open_input, options_of
from beam_jobs.tools.init.sequences import HeadOptions


def init(data: Any) -> dict[str, Any]:
    """A job that fits the data, as `beam-jobs init` would write it; its output is `out`.

    Args:
        data: A file, folder or glob, or a list of these. Or whatever `run` takes as `data`, which
            must then be given to `run` too.

    Raises:
        JobError: There is no such input.
        DataError: It cannot be read.
    """
    if not inputs.is_data(data):
        job = _draft_of_paths(data if isinstance(data, list | tuple) else [data]).job()
    else:
        with inputs.spilled(data) as files:
            job = _draft(Keys({"path": files[0].path}), files).job()
        del job["input"]["path"]
    return {key: section for key, section in job.items() if section} | {"output": "out"}


def infer_job(paths: Sequence[str]) -> str:
    return write_job_file(_draft_of_paths(paths))


def _draft_of_paths(paths: Sequence[str | os.PathLike[str]]) -> Draft:
    absolute = job_of({"input": list(paths), "features": ["any"]}).input.path[TRAIN]
    given = Keys({"path": absolute[0] if len(absolute) == 1 else list(absolute)})
    files = find_files(given)
    first: InputError | None = None
    while True:
        try:
            draft = _draft(copy.deepcopy(given), files)
        except InputError as question:
            first = first or question
            if csv_keys.answer(given, question, files):
                continue
            with contextlib.suppress(InputError):  # the rows of a CSV may end early
                return _draft(given, files, is_ragged=True)
            raise first if "quoting" in given.values else question from None
        has_quotes = draft.trial.bad or any('"' in name for name in draft.guesses)
        if first and "quoting" in given.values and has_quotes:
            raise first
        return draft


def _draft(keys: Keys, files: Sequence[InputFile], is_ragged: bool = False) -> Draft:
    opened = open_input(keys, files, is_ragged)
    if options_of(keys).is_prose:
        found = sequences.characters(opened.head.table[TEXT].combine_chunks(), None)
    else:
        found = _guess_table(opened, is_ragged)
    keys.values |= found.keys.values
    keys.remarks |= found.keys.remarks
    draft = Draft(opened, found.arrangement)
    for guess in found.guesses:
        draft.add(guess)
    if "chat" not in keys.values.get("tokenize", ()):  # which needs the user's own tokenizer
        try_out(draft)
    return draft


def _guess_table(opened: Opened, is_ragged: bool) -> HeadOptions:
    head, options = opened.head, options_of(opened.keys)
    columns = [
        guess_image_files(guess, head, options, opened.files[0].path) or guess
        for guess in guess_columns(head)
    ]
    guesses = numeric.with_stacks(columns)
    if head.has_own_series:
        arrangement = panels.Arrangement(np.bincount(head.files))
    else:
        arrangement = panels.find_arrangement(
            guesses, head.files, opened.splits, head.is_whole, _are_episodes(opened)
        )
    is_panel = arrangement.has_series and "irregular" not in arrangement.sequence.values
    if not is_panel and (steps := sequences.find_steps(columns, head, is_ragged)):
        return steps._replace(guesses=numeric.with_stacks(steps.guesses))
    panels.suit_features(guesses, arrangement)
    return HeadOptions(Keys(), guesses, arrangement)


def _are_episodes(opened: Opened) -> bool:
    """Whether each file seems to be an episode: by name, or as arrays are seldom cut at random."""
    words = set(words_of(re.sub(r"\d+", " ", os.path.basename(opened.files[-1].path))))
    is_named = bool(words & {*EPISODE_WORDS, "ep", "demo", "traj", "rollout"})
    is_several = len(opened.files) > len({file.split for file in opened.files})
    return is_several and (is_named or isinstance(opened.head.reader, ArrayReader))
