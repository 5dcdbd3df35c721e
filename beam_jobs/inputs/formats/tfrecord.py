"""TFRecord files of Examples or SequenceExamples, and folders that TFDS wrote."""

from collections.abc import Iterator
from dataclasses import replace

from beam_jobs import limits, tfrecord
from beam_jobs.errors import DataError
from beam_jobs.inputs.files import InputFile
from beam_jobs.inputs.formats import examples, lines, streams
from beam_jobs.inputs.formats.records import RecordReader
from beam_jobs.inputs.raw import STEP_START, Part, Raw, Request, Spelling


class TfRecord(RecordReader):
    name = "tfrecord"
    suffixes = r"(tfrecords?|tfrec|tfr)(-\d+-of-\d+)?"
    has_column_order = False

    def recognises(self, head: bytes, name: str) -> bool:
        return tfrecord.starts_with_record(head)

    def resembles(self, head: bytes, encoding: str | None) -> bool:
        """Shards often have no suffix, and this one's first length may be damaged."""
        return lines.is_binary(head, encoding)

    def spellings(self, name: str) -> list[bytes]:
        """The end of the name's length, and the name."""
        key = name.encode()
        return [bytes([len(key)]) + key if len(key) < 128 else key]

    def pieces(self, request: Request, file: InputFile, size: int) -> Iterator[Part]:
        """Follows the lengths, since a search for a frame could find one inside a record."""
        start = 0
        for _, offsets, before in _frames(file.path, size, Part()):
            yield Part(start, before=before, size=int(offsets[-1]))
            start += int(offsets[-1])

    def read(self, request: Request, path: str, part: Part) -> Iterator[Raw]:
        spelling = replace(Spelling.given(request.options), wraps_values=True)
        kind = request.sampled.get("records")
        for frames in _frames(path, request.batch_bytes, part):
            try:
                records = frames.records()
            except tfrecord.FrameError as error:
                raise _damaged(path, error) from None
            kind = kind or examples.kind_of(records)
            for raw in examples.decode(records, frames.before, request, kind):
                yield replace(raw, spelling=spelling, detected={"records": kind})

    def estimate_rows(self, request: Request, file: InputFile) -> float:
        head = streams.read_head(file.path, lines.MEASURED_BYTES)
        frames = next(_frames(file.path, lines.MEASURED_BYTES, Part()), None)
        if frames is None:
            return 0
        records = lines.content_bytes(file, head) * (len(frames.offsets) - 1) / frames.offsets[-1]
        has_steps = request.sampled.get("records") == examples.SEQUENCE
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
