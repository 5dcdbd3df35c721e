"""One class for each encoding: its options, fitting, stored form, graph, inverse and display.

They import without TensorFlow. No other code compares an encoding's name.
"""

from beam_jobs.transforms.encodings.calendar import Calendar, CalendarOneHot, Cyclic
from beam_jobs.transforms.encodings.plain import Numbers, Text
from beam_jobs.transforms.encodings.positional import Positional
from beam_jobs.transforms.encodings.specs import FeatureSpec
from beam_jobs.transforms.encodings.vocabulary import Index, MultiHot, OneHot

ENCODINGS: tuple[type[FeatureSpec], ...] = (
    Numbers,
    Text,
    OneHot,
    MultiHot,
    Index,
    Positional,
    Calendar,
    CalendarOneHot,
    Cyclic,
)


def names(source: str | None = None, key: str | None = None) -> tuple[str, ...]:
    """The values of `encode`: all, or those that read such a `source`, or that take this `key`."""
    found = (
        each.encode
        for each in ENCODINGS
        if source in (None, each.source) and key in (None, *each.keys, *each.idle_keys)
    )
    return tuple(dict.fromkeys(filter(None, found)))


def find(encode: str | None, source: str) -> type[FeatureSpec] | None:
    return next((e for e in ENCODINGS if (e.encode, e.source) == (encode, source)), None)
