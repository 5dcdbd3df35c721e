"""TFRecord files of Examples or SequenceExamples, which are parsed without TensorFlow."""

from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs import limits, tfrecord
from beam_jobs.errors import DataError
from beam_jobs.inputs.files import InputFile
from beam_jobs.inputs.formats import lines, streams
from beam_jobs.inputs.formats.base import RecordReader
from beam_jobs.inputs.raw import STEP_START, Fault, Part, Raw, Request, Spelling
from beam_jobs.tfrecord import Bytes

EXAMPLE, SEQUENCE = "Example", "SequenceExample"

_STEPS = "##steps##"  # the decoder's column for the feature lists


class TfRecord(RecordReader):
    name = "tfrecord"
    suffixes = r"(tfrecords?|tfrec|tfr)(-\d+-of-\d+)?"
    has_column_order = False

    def recognises(self, head: bytes, name: str) -> bool:
        return tfrecord.starts_with_record(head)

    def resembles(self, head: bytes, encoding: str | None) -> bool:
        """Whether the first bytes are binary, and so may be those of a shard.

        Shards often have no suffix, and this one's first length may be damaged.
        """
        return lines.is_binary(head, encoding)

    def spellings(self, name: str) -> list[bytes]:
        """The bytes that spell a field in a record: the end of the name's length, and the name."""
        key = name.encode()
        return [bytes([len(key)]) + key if len(key) < 128 else key]

    def parts(self, request: Request, file: InputFile, size: int) -> Iterator[Part]:
        """Cuts a file into parts by following the lengths of its records.

        A search for a frame could find one inside a record.
        """
        start = 0
        for _, offsets, before in _frames(file.path, size, Part()):
            yield Part(start, before=before, size=int(offsets[-1]))
            start += int(offsets[-1])

    def read(self, request: Request, path: str, part: Part) -> Iterator[Raw]:
        spelling = replace(Spelling.given(request.options), wraps_values=True)
        kind = request.first_file.get("records")
        for frames in _frames(path, request.batch_bytes, part):
            try:
                records = frames.records()
            except tfrecord.FrameError as error:
                raise _damaged(path, error) from None
            kind = kind or _kind_of(records)
            for raw in _decode(records, frames.before, request, kind):
                yield replace(raw, spelling=spelling, detected={"records": kind})

    def estimate_rows(self, request: Request, file: InputFile) -> float:
        head = streams.read_head(file.path, lines.MEASURED_BYTES)
        frames = next(_frames(file.path, lines.MEASURED_BYTES, Part()), None)
        if frames is None:
            return 0
        records = lines.content_bytes(file, head) * (len(frames.offsets) - 1) / frames.offsets[-1]
        has_steps = request.first_file.get("records") == SEQUENCE
        raw = next(self.read(request, file.path, Part())) if has_steps else None
        if raw is None or STEP_START not in raw.columns:
            return float(records)
        return float(records * raw.rows / max(raw.columns[STEP_START].true_count, 1))


def _damaged(path: str, error: tfrecord.FrameError) -> DataError:
    return DataError(f"{path}, record {error.record + 1:,}: {error}.")


def _frames(path: str, block_bytes: int, part: Part) -> Iterator[tfrecord.Frames]:
    blocks, done = streams.read_blocks(path, block_bytes, part), part.before
    try:
        for frames in tfrecord.read_frames(blocks, done, limits.INPUT_RECORD_BYTES):
            done = frames.before + len(frames.offsets) - 1
            yield frames
    except tfrecord.FrameError as error:
        raise _damaged(path, error) from None
    except streams.BrokenStream as error:
        raise DataError(f"{error}, at record {done + 1:,}.") from None


def _decode_batch(records: list[Bytes], kind: str) -> pa.RecordBatch | None:
    from tfx_bsl.coders import example_coder, sequence_example_coder

    if kind == SEQUENCE:
        decoder = sequence_example_coder.SequenceExamplesToRecordBatchDecoder(_STEPS)
    else:
        decoder = example_coder.ExamplesToRecordBatchDecoder()
    try:
        return decoder.DecodeBatch(records)
    except (RuntimeError, UnicodeError):
        return None


def _kind_of(records: list[Bytes]) -> str:
    """Whether the records are Examples or SequenceExamples, judged by the first few.

    A SequenceExample also parses as an Example, which silently lacks its steps.
    """
    batches = (_decode_batch([record], SEQUENCE) for record in records[:20])
    return SEQUENCE if any(b is not None and _step_lists(b) for b in batches) else EXAMPLE


def _decode(records: list[Bytes], before: int, request: Request, kind: str) -> Iterator[Raw]:
    batch, wanted = _decode_batch(records, kind), request.wanted
    are_steps = kind == SEQUENCE and not request.options.has_steps  # else the job names the steps
    if batch is None and len(records) == 1:
        fault = Fault(None, records[0], f"record {before + 1} is not a tf.train.{kind}")
        yield Raw(1, {STEP_START: pa.array([True])} if are_steps else {}, faults={0: fault})
    elif batch is None:  # a record is malformed, or a feature changes its kind among these
        half = len(records) // 2
        yield from _decode(records[:half], before, request, kind)
        yield from _decode(records[half:], before + half, request, kind)
    else:
        features = {name: batch[name] for name in batch.schema.names if name != _STEPS}
        if are_steps:
            yield _steps(len(records), _only(wanted, features), _step_lists(batch), wanted)
        else:
            yield Raw(len(records), _only(wanted, features | _step_lists(batch)))


def _only(wanted: Collection[str] | None, columns: dict[str, pa.Array]) -> dict[str, pa.Array]:
    return {name: values for name, values in columns.items() if wanted is None or name in wanted}


def _step_lists(batch: pa.RecordBatch) -> dict[str, pa.Array]:
    if _STEPS not in batch.schema.names:
        return {}
    steps = batch.column(_STEPS)
    return dict(zip([field.name for field in steps.type], steps.flatten(), strict=True))


def _steps(
    records: int,
    context: dict[str, pa.Array],
    lists: dict[str, pa.Array],
    wanted: Collection[str] | None,
) -> Raw:
    """Unfolds SequenceExamples into a row for each step.

    A record has as many steps as the longest of the lists in use; shorter ones go missing.
    """
    lists = {name: steps for name, steps in lists.items() if not pa.types.is_null(steps.type)}
    lengths = {
        name: pc.list_value_length(steps).fill_null(0).to_numpy() for name, steps in lists.items()
    }
    used = _only(wanted, lists)
    nothing = np.zeros(records, np.int64)
    counts = np.max([nothing, *(lengths[name] for name in used)], axis=0)
    counts = np.where(counts > 0, counts, np.max([nothing, *lengths.values()], axis=0))
    record = np.repeat(np.arange(records), counts)
    step = np.arange(len(record)) - (np.cumsum(counts) - counts)[record]
    columns = {name: values.take(record) for name, values in context.items()}
    for name in used:
        first = np.cumsum(lengths[name]) - lengths[name]
        places = pa.array(first[record] + step, mask=step >= lengths[name][record])
        columns[name] = lists[name].flatten().take(places)
    return Raw(len(record), {**columns, STEP_START: pa.array(step == 0)})
