"""Caches two pure look-ups that Beam repeats for every transform of a pipeline."""

import functools
import inspect
import weakref
from typing import Any

from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.transforms import core


@functools.cache
def install() -> None:
    _cache_method_signatures()
    _cache_option_views()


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
