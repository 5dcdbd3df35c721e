"""Rows that are images, as small PNG files inside the page."""

import base64
import io

import numpy as np
from PIL import Image

from beam_jobs.dataset.read.decoding import Decoder

_LONGEST_SIDE = 76
_SHORTEST_SIDE = 8  # smaller arrays are more likely matrices


def is_image(decoder: Decoder) -> bool:
    feature, settings = decoder.feature, decoder.settings
    shape = feature.shape
    if feature.encoding or len(shape) < 2 or shape[2:] not in ((), (1,), (3,), (4,)):
        return False
    is_pixels = "uint8" in (feature.dtype, settings.dtype) or settings.scale == "unit"
    is_plausible = min(shape[:2]) >= _SHORTEST_SIDE and feature.dtype != "string"
    return (
        settings.decode in ("image", "image_file")
        or is_plausible
        and (is_pixels or len(shape) == 3)
    )


def data_url(values: np.ndarray) -> str:
    step = -(-max(values.shape[:2]) // _LONGEST_SIDE)
    pixels = np.atleast_3d(values[::step, ::step])
    if pixels.dtype != np.uint8:
        pixels = np.nan_to_num(pixels.astype(np.float64), posinf=0, neginf=0)
        if pixels.min() < -0.5 or not 1.5 < pixels.max() < 255.5:
            pixels = (pixels - pixels.min()) / (np.ptp(pixels) or 1) * 255
        pixels = pixels.round().clip(0, 255).astype(np.uint8)
    png = io.BytesIO()
    Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).save(png, "png")
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
