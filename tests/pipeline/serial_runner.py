"""A Beam runner for tests. It works out each transform as it is applied, and shuffles the results.

It runs the real PTransforms in a fraction of the time that Beam's own runner takes to start.
"""

import collections
import functools
import random

import apache_beam as beam
from apache_beam import pvalue
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.runner import PipelineRunner
from apache_beam.transforms import combiners, core, userstate
from apache_beam.transforms.util import Reshuffle
from apache_beam.utils.windowed_value import WindowedValue

from beam_jobs.blocks import Streams
from beam_jobs.runtime.tasks import CollectStreams, Deal

_OPTIONS = ["--no_pipeline_type_check", "--no_save_main_session"]


class DirectRunner(PipelineRunner):
    """Named so that the stages take it for a local one. `repeat` is how often each DoFn runs."""

    repeat = 1

    def __init__(self):
        self._values, self._random = {}, random.Random(0)

    def values(self, collection):
        return self._values[collection.producer, collection.tag]

    def apply(self, transform, given, options):
        outputs = self._work_out(transform, given)
        if outputs is None:
            return transform.expand(given)
        pipeline = given[0].pipeline if isinstance(given, tuple | list) else given.pipeline
        for tag, values in outputs.items():
            self._random.shuffle(values)
            self._values[pipeline._current_transform(), tag] = values
        if isinstance(transform, beam.ParDo):
            return transform.expand(given)
        return pvalue.PCollection(pipeline, windowing=core.Windowing(beam.window.GlobalWindows()))

    def _work_out(self, transform, given):
        """The values of each output of a primitive transform; None for a composite."""
        if isinstance(transform, beam.Impulse):
            return {None: [b""]}
        if isinstance(transform, beam.Create):
            return {None: list(transform.values)}
        if isinstance(transform, beam.Flatten):
            return {None: [value for each in given for value in self.values(each)]}
        if isinstance(transform, Reshuffle | beam.WindowInto):
            return {None: list(self.values(given))}
        if isinstance(transform, combiners.ToList):
            return {None: [list(self.values(given))]}
        if isinstance(transform, CollectStreams):
            return {None: [Streams.of(self.values(given))]}
        if isinstance(transform, beam.GroupByKey | Deal):
            groups = collections.defaultdict(list)
            for key, value in self.values(given):
                groups[key].append(value)
            is_dealt = isinstance(transform, Deal)
            return {None: sum(groups.values(), []) if is_dealt else list(groups.items())}
        if isinstance(transform, beam.ParDo):
            return [self._par_do(transform, given) for _ in range(self.repeat)][-1]
        return None

    def _par_do(self, transform, given):
        sides = iter(transform.side_inputs)

        def resolved(value):
            if not isinstance(value, beam.internal.util.ArgumentPlaceholder):
                return value
            side = next(sides)
            return side._from_runtime_iterable(self.values(side.pvalue), side._view_options())

        arguments = [resolved(value) for value in transform.args]
        named = {key: resolved(value) for key, value in sorted(transform.kwargs.items())}
        function, outputs = transform.fn, collections.defaultdict(list, {None: []})
        function.setup()
        function.start_bundle()
        results = [
            result
            for element in self.values(given)
            for result in function.process(element, *arguments, **named) or ()
        ]
        for result in [*results, *(function.finish_bundle() or ())]:
            is_tagged = isinstance(result, pvalue.TaggedOutput)
            tag, value = (result.tag, result.value) if is_tagged else (None, result)
            outputs[tag].append(value.value if isinstance(value, WindowedValue) else value)
        function.teardown()
        return outputs


class ClusterRunner(DirectRunner):
    """The stages take it for a cluster: rows go through the shuffle, and no block is freed."""


class _Options(PipelineOptions):
    """Beam would parse the options anew for each transform."""

    def view_as(self, cls):
        return _view(cls)


@functools.cache
def _view(cls):
    return PipelineOptions(_OPTIONS).view_as(cls)


class _Pipeline(beam.Pipeline):
    def _infer_result_type(self, *_):
        """Nothing is serialized, so no coder is needed."""


def _once_for_each_class(inspect):
    """Beam inspects all methods of each DoFn twice, which was a third of a test's time."""
    known = {}

    def get_dofn_specs(dofn):
        if not type(dofn).__module__.startswith("beam_jobs"):
            return inspect(dofn)
        return known.get(type(dofn)) or known.setdefault(type(dofn), inspect(dofn))

    return get_dofn_specs


userstate.get_dofn_specs = _once_for_each_class(userstate.get_dofn_specs)


def pipeline(runner=DirectRunner):
    return _Pipeline(runner(), _Options([]))


def values(collection):
    return collection.pipeline.runner.values(collection)


def run(elements, transform, runner=DirectRunner):
    """What `transform` makes of the elements."""
    return values(pipeline(runner) | beam.Create(elements) | transform)
