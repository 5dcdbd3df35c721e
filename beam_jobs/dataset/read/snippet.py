"""Python source that reads a split as `load` does: rows and windows with TensorFlow alone."""

from collections.abc import Iterator

from beam_jobs import storage
from beam_jobs.dataset.manifest import Feature, Manifest
from beam_jobs.dataset.records.parsing import LISTED_DTYPES

_FILES_LISTED = 8


def write_snippet(folder: str, manifest: Manifest, split: str) -> str:
    write = _lines if manifest.layout.elements_are_records else _load_lines
    return "\n".join(write(folder, manifest, split))


def _load_lines(folder: str, manifest: Manifest, split: str) -> Iterator[str]:
    manifest.split(split)
    yield "import beam_jobs"
    yield ""
    yield "# A record holds a run of rows, each stored once, and the reader cuts the samples."
    yield "# `beam_jobs.open` takes the same arguments, and needs no TensorFlow."
    yield f"dataset = beam_jobs.load({folder!r}, {split!r})"


def _lines(folder: str, manifest: Manifest, split: str) -> Iterator[str]:
    info, features = manifest.split(split), manifest.layout.element(manifest.features)
    if has_scalings := any(feature.stored.scaling for feature in features.values()):
        yield from ("import json", "")
    yield "import tensorflow as tf"
    yield ""
    yield "# The order of the files is the order of the records."
    yield from _files([storage.join(folder, shard.path) for shard in info.shards])
    yield "spec = {"
    for name, feature in features.items():
        shape, dtype = list(feature.stored.shape), feature.stored.dtype
        arguments = f"{shape}, tf.{dtype}" if dtype in LISTED_DTYPES else "[], tf.string"
        yield f"    {name!r}: tf.io.FixedLenFeature({arguments}),"
    yield "}"
    if has_scalings:
        yield from _scaling_lines(storage.join(folder, manifest.statistics))
    yield from ("", "")
    yield "@tf.autograph.experimental.do_not_convert"
    yield "def parse(record):"
    yield "    x = tf.io.parse_single_example(record, spec)"
    for name, feature in features.items():
        if decoding := _decoding(name, feature):
            yield f"    x[{name!r}] = {decoding}"
    yield from ("    return x", "", "")
    compression = ", compression_type='GZIP'" if manifest.compression == "gzip" else ""
    yield f"dataset = tf.data.TFRecordDataset(files{compression}).map(parse)"
    yield f"dataset = dataset.apply(tf.data.experimental.assert_cardinality({info.records}))"


def _files(paths: list[str]) -> Iterator[str]:
    if not paths:
        yield "files = tf.zeros([0], tf.string)"
    elif len(paths) <= _FILES_LISTED:
        yield from ("files = [", *(f"    {path!r}," for path in paths), "]")
    else:
        stem, number, _, end = paths[0].rsplit("-", 3)
        yield f"stem = {stem!r}"
        yield f"files = [f'{{stem}}-{{n:0{len(number)}}}-of-{end}' for n in range({len(paths)})]"


def _scaling_lines(statistics_path: str) -> Iterator[str]:
    """The numbers are too many to print, so the reader takes them from the run's statistics."""
    yield f"statistics = json.load(tf.io.gfile.GFile({statistics_path!r}))"
    yield from ("", "")
    yield "def standardized(name, pixels):"
    yield "    centre, unit = (statistics[name]['scaling'][part] for part in ('centre', 'unit'))"
    yield "    pixels = tf.cast(tf.reshape(pixels, [-1, len(unit) + 1]), tf.float64)"
    yield "    return tf.cast((pixels[:, :-1] - centre) / unit * pixels[:, -1:], tf.float32)"


def _decoding(name: str, feature: Feature) -> str | None:
    value, stored, shape = f"x[{name!r}]", feature.stored, list(feature.shape)
    if stored.dtype not in LISTED_DTYPES:
        value = f"tf.io.decode_raw({value}, tf.{stored.dtype})"
        if stored.scaling:
            return f"tf.reshape(standardized({feature.target_of or name!r}, {value}), {shape})"
        value = f"tf.reshape({value}, {shape})"
        if stored.divisor:
            value = f"tf.cast({value}, tf.float64) / {stored.divisor}"
        return f"tf.cast({value}, tf.{feature.dtype})" if feature.is_stored_as_pixels else value
    if feature.is_stored_as_index:
        one_hot = f"tf.one_hot({value}, {stored.depth})"
        is_reshaped = feature.shape != (*stored.shape, stored.depth)
        return f"tf.reshape({one_hot}, {shape})" if is_reshaped else one_hot
    return f"tf.cast({value}, tf.bool)" if feature.dtype == "bool" else None
