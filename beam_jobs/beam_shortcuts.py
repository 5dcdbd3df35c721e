"""Spares Beam work that it repeats for every transform, which slows a small job."""

import bz2
import functools
import inspect
import types
import weakref
from typing import Any

from apache_beam.internal import cloudpickle_pickler
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.transforms import core


@functools.cache
def install() -> None:
    _cache_method_signatures()
    _cache_option_views()
    _compress_pickles_lightly()


def _cache_method_signatures() -> None:
    """Beam inspects every method of every DoFn, some ten times over."""
    inspect_anew = core.get_function_args_defaults
    known: dict[Any, tuple[list[str], list[Any]]] = {}

    def inspect_once(function: Any) -> tuple[list[str], list[Any]]:
        if not inspect.ismethod(function):
            return inspect_anew(function)
        if function.__func__ not in known:
            known[function.__func__] = inspect_anew(function)
        names, defaults = known[function.__func__]
        return list(names), list(defaults)

    core.get_function_args_defaults = inspect_once


def _cache_option_views() -> None:
    """Each view builds an argument parser. All views share their values, so one can be reused."""
    view_anew = PipelineOptions.view_as
    known: weakref.WeakKeyDictionary[Any, dict[type, Any]] = weakref.WeakKeyDictionary()

    def view_once(options: PipelineOptions, kind: type) -> Any:
        views = known.setdefault(options, {})
        if kind not in views:
            views[kind] = view_anew(options, kind)
        return views[kind]

    PipelineOptions.view_as = view_once


def _compress_pickles_lightly() -> None:
    """Level 9 sets up 8 MB of tables for each pickle. Ours fit one block of level 1 anyway."""
    cloudpickle_pickler.bz2 = types.SimpleNamespace(
        compress=lambda data, **_: bz2.compress(data, 1), decompress=bz2.decompress
    )
