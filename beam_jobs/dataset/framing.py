"""The TFRecord frame: length, checksum of the length, data, checksum of the data."""

from collections.abc import Iterable

import google_crc32c
import numpy as np

HEADER_BYTES = 12
FOOTER_BYTES = 4


def checksums(contents: Iterable[bytes]) -> np.ndarray:
    """TFRecord's masked CRC-32C of each content."""
    crcs = np.fromiter(map(google_crc32c.value, contents), np.uint32)
    return (((crcs >> 15) | (crcs << 17)) + np.uint32(0xA282EAD8)).astype("<u4")


def headers(lengths: np.ndarray) -> np.ndarray:
    """The `[records, 12]` bytes that go before data of these lengths."""
    distinct, which = np.unique(lengths, return_inverse=True)
    packed = distinct.astype("<u8").view(np.uint8).reshape(-1, 8)
    crcs = checksums(map(bytes, packed)).view(np.uint8).reshape(-1, 4)
    return np.hstack([packed, crcs]).take(which, axis=0)
