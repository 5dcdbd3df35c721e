"""Checks the frames of a whole batch. A call from Python costs more than a small record's CRC."""

import google_crc32c
import numpy as np

from beam_jobs import tfrecord
from beam_jobs.dataset.read.records.parsing import gather
from beam_jobs.tfrecord import FOOTER_BYTES, FRAME_BYTES, HEADER_BYTES, words

_FEW, _SMALL_BYTES = 4, 4096
_ONES = 0xFFFFFFFF
_LENGTH_BYTES = 8


def find_damaged(data: np.ndarray, frames: np.ndarray, lengths: np.ndarray) -> int | None:
    """The place of a frame whose length or data fails its checksum, if there is one."""
    are_small = len(frames) > _FEW and lengths.max() + FRAME_BYTES <= _SMALL_BYTES
    if are_small and _are_all_intact(data, frames, lengths):
        return None
    for frame in dict.fromkeys(frames.tolist()):
        try:
            tfrecord.record_at(data, frame)
        except tfrecord.FrameError:
            return int(np.argmax(frames == frame))
    return None


def _are_all_intact(data: np.ndarray, frames: np.ndarray, lengths: np.ndarray) -> bool:
    """With one CRC over all of them.

    A CRC is the remainder of a division. A message with its first 32 bits inverted, followed by its
    inverted CRC, leaves none; nor does any row of those, with zeros between them. A damaged one
    leaves a remainder that the intact ones after it cannot cancel.
    """
    sizes = lengths + FRAME_BYTES
    narrowest, widest = int(sizes.min()), int(sizes.max())
    block = gather(data, frames, widest)
    if narrowest < widest:
        block[:, narrowest:] *= np.arange(narrowest, widest) < sizes[:, None]
    flat, starts = words(block.reshape(-1), "<u4"), np.arange(0, block.size, widest)
    crcs = np.concatenate([starts + _LENGTH_BYTES, starts + sizes - FOOTER_BYTES])
    flat[crcs] = ~tfrecord.unmask(flat[crcs])
    for first in (0, HEADER_BYTES):
        flat[first::widest] ^= np.uint32(_ONES)
    # The library inverts what it starts from, and what it gives.
    return google_crc32c.extend(_ONES, block.reshape(-1)) == _ONES
