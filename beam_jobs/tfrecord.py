"""The masked CRC-32C that guards a TFRecord's length and its data."""

from collections.abc import Sequence

import google_crc32c
import numpy as np

_MASK_DELTA = 0xA282EAD8


def masked_crc(data: bytes) -> int:
    crc = google_crc32c.value(data)
    return (((crc >> 15) | (crc << 17)) + _MASK_DELTA) & 0xFFFFFFFF


def masked_crcs(values: Sequence[bytes] | np.ndarray) -> np.ndarray:
    crcs = np.fromiter(map(google_crc32c.value, values), np.uint32, len(values))
    return ((crcs >> 15) | (crcs << 17)) + np.uint32(_MASK_DELTA)


def starts_with_record(head: bytes) -> bool:
    return len(head) >= 12 and masked_crc(head[:8]) == int.from_bytes(head[8:12], "little")
