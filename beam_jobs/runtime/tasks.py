"""The small transforms that all stages are made of."""

import contextlib
import importlib
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias, TypeVar

import apache_beam as beam

from beam_jobs import storage
from beam_jobs.blocks import Streams
from beam_jobs.dataset.folder import LIVE
from beam_jobs.errors import DataError, JobError, RunError, in_command
from beam_jobs.job import monitor
from beam_jobs.job.work import FAILURE, FILES, LostWorkError, WorkFolder

T = TypeVar("T")
# An argument of a stage. Under `WriteDataset` it is a side input, since only the running pipeline
# sees the rows that settle it. So a stage passes it on to `Do`, and never looks into it.
Given: TypeAlias = T | beam.pvalue.AsSingleton

_EXPLAINED = (JobError, DataError, LostWorkError, RunError)
# A worker that cannot leave a file for the driver puts its complaint between these in the error.
_OPENING, _CLOSING = "<beam-jobs>", "</beam-jobs>"

_reached: set[str] = set()


class Do(beam.ParDo):
    """A ParDo of a plain function `(work, element, *arguments)`, which gives any number of results.

    A runner may call it twice for an element, so it must then write the same files.
    """

    def __init__(self, function: Callable[..., Iterable[Any]], work: Any, *arguments: Any) -> None:
        super().__init__(_TaskFn(function), work, *arguments)
        self.label = function.__name__


class _TaskFn(beam.DoFn):
    def __init__(self, function: Callable[..., Iterable[Any]]) -> None:
        super().__init__()
        self._function = function

    def process(self, element, work, *arguments):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN002, ANN202
        # It has no annotations, because Beam would turn them into type hints and coders.
        with _on_worker(work):
            results = list(self._function(work, element, *arguments))
        yield from results


@contextlib.contextmanager
def _on_worker(work: WorkFolder) -> Iterator[None]:
    storage.configure(work.s3_options)
    in_command.set(work.in_command)
    _check_reach(work)
    with monitor.of(work.run_name).task() as counts:
        try:
            yield
        except FileNotFoundError as error:
            if not str(error.filename).startswith(work.path):
                raise
            raise _noted(work, work.lost()) from error
        except _EXPLAINED as error:
            raise _noted(work, error)  # noqa: B904
    for name, amount in {"steps_done": 1, **counts}.items():
        beam.metrics.Metrics.counter("beam_jobs", name).inc(amount)


def _check_reach(work: WorkFolder) -> None:
    """Checks, once per process, that this worker shares the run's folders with the driver."""
    if work.run_name and work.run_name not in _reached:
        for folder, is_reached in ((work.path, work.has(FILES)), (work.run_folder, _is_live(work))):
            if not is_reached:
                raise RunError(
                    f"{_OPENING}A worker cannot reach {folder}. Put `output.path` and "
                    f"`output.work_dir` on storage that the driver and all workers share.{_CLOSING}"
                )
        _reached.add(work.run_name)


def _is_live(work: WorkFolder) -> bool:
    return storage.stat(work.output_path(LIVE)) is not None


def _noted(work: WorkFolder, error: Exception) -> Exception:
    """Leaves the error for the driver, to which a runner gives only a long report."""
    kind = next(number for number, kind in enumerate(_EXPLAINED) if isinstance(error, kind))
    with contextlib.suppress(OSError, *_EXPLAINED):
        # Writing to the folder of a run that has been cleared would bring it back.
        if not monitor.is_watched(work.run_name) and _is_live(work):
            storage.write(work.path_of(FAILURE), json.dumps([kind, str(error)]).encode())
    return error


def cause_of(work: WorkFolder, error: Exception) -> BaseException:
    """What a task raised, if that is why the pipeline failed with `error`."""
    if failure := monitor.of(work.run_name).failure:
        return failure
    with contextlib.suppress(OSError, RunError):
        kind, text = json.loads(storage.read(work.path_of(FAILURE)))
        return _EXPLAINED[kind](text)
    complaint = re.search(f"{_OPENING}(A worker .+?){_CLOSING}", str(error))
    return JobError(complaint[1]) if complaint else error


class CheckWorkers(beam.PTransform):
    """Lets its elements pass once a worker has imported `modules`.

    If a worker fails to unpickle a stage, Beam's Java side waits for minutes and loses the reason.
    """

    def __init__(self, modules: Sequence[str]) -> None:
        super().__init__()
        self._modules = modules

    def expand(self, start: beam.PCollection) -> beam.PCollection:
        modules = self._modules
        complaint = f"{_OPENING}A worker has no module {{}}. Install it there.{_CLOSING}"

        def check(element: Any) -> Any:  # nested, so that Beam pickles it without this module
            try:
                list(map(importlib.import_module, modules))
            except ModuleNotFoundError as error:
                raise RuntimeError(complaint.format(error.name)) from None
            return 0, element

        return start | beam.Map(check) | Deal()


class Deal(beam.PTransform):
    """Spreads tasks over the workers; else they would stay on the one that planned them.

    It takes `(key, task)`, and gives the tasks. The random keys of `Reshuffle` would differ when a
    runner recomputes a part of a shuffle, and tasks could then be lost.
    """

    def expand(self, keyed: beam.PCollection) -> beam.PCollection:
        return keyed | beam.GroupByKey() | beam.FlatMapTuple(lambda _, tasks: tasks)


class Gather(beam.PTransform):
    """Gives one list of all elements, even of none.

    `ToList` does too, but expands to a dozen transforms, which takes a third of a second each time.
    """

    def expand(self, elements: beam.PCollection) -> beam.PCollection:
        once = elements.pipeline | beam.Impulse()
        return once | beam.Map(lambda _, found: list(found), beam.pvalue.AsIter(elements))


class CollectStreams(beam.PTransform):
    """Gathers blocks into the one `Streams` that lists them in order."""

    def expand(self, blocks: beam.PCollection) -> beam.PCollection:
        return blocks | Gather() | beam.Map(lambda found: Streams.of(found))
