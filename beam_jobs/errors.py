"""The kinds of failure that have a short message, and a way to word them."""

import difflib
from collections.abc import Iterable
from contextvars import ContextVar

_WRITING_NEEDS = (
    "apache_beam",
    "tensorflow",
    "tensorflow_transform",
    "tfx_bsl",
    "h5py",
    "charset_normalizer",
)

in_command: ContextVar[bool] = ContextVar("in_command", default=False)


class InputError(ValueError):
    """A failure that a change to the job or its data mends.

    `key` is the dotted key of the job that would settle it, and `guess` its likeliest value.
    """

    def __init__(
        self, message: object = "", *, key: str | None = None, guess: object = None
    ) -> None:
        super().__init__(message)
        self.key, self.guess = key, guess


class JobError(InputError):
    """The job, its flags or its output folder are at fault. The command exits with 2."""


class DataError(InputError):
    """The input is bad, or a dataset is damaged. The command exits with 3."""


class RunError(RuntimeError):
    """The run failed for a known reason that may pass. The command exits with 1."""


def option(name: str, value: str = "") -> str:
    """An option as this caller would write it: `--allow-empty`, or `allow_empty=True`."""
    return f"--{name.replace('_', '-')}" if in_command.get() else f"{name}={value}"


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest of `known`; empty if none is near.

    >>> did_you_mean("scal", ["scale", "fill"])
    "Did you mean 'scale'?"
    """
    nearest = difflib.get_close_matches(word, known, n=1, cutoff=0.65)
    return f"Did you mean {nearest[0]!r}?" if nearest else ""


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest of `known`, or else lists them."""
    names = list(known)
    listed = ", ".join(map(repr, names[:20])) + (", ..." if len(names) > 20 else "")
    return did_you_mean(word, names) or (f"Known: {listed}." if names else "There are none.")


def explain_absent(error: ModuleNotFoundError, what: str) -> ModuleNotFoundError:
    """Says what to install, if the missing module is one that beam-jobs-reader leaves out."""
    if error.name not in _WRITING_NEEDS:
        return error
    return ModuleNotFoundError(
        f"{what} needs {error.name}, which beam-jobs-reader leaves out. The two packages hold the "
        "same files, so first run `pip uninstall beam-jobs-reader`, and then `pip install .` in "
        "the checkout of beam-jobs. `beam_jobs.open` reads datasets without it.",
        name=error.name,
    )
