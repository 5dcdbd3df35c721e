import io
import json
import struct

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageOps

from beam_jobs import inputs, storage
from beam_jobs.config import Job
from beam_jobs.errors import DataError, JobError
from beam_jobs.transforms.encodings import decoding

COLOURS = Image.fromarray(np.random.default_rng(0).integers(0, 256, (3, 5, 3), np.uint8))
FILE = {"decode": "image_file"}


def saved(image, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def four_bit_bmp():
    """Stored from the top down, which Pillow does not write."""
    palette = bytes([0, 0, 255, 0, 255, 0, 0, 0, 9, 9, 9, 0])
    rows = bytes([0x01, 0x20, 0x10, 0, 0x22, 0x10, 0x00, 0, 0x10, 0x12, 0x20, 0])
    header = struct.pack("<IiiHHIIiiII", 40, 5, -3, 1, 4, 0, len(rows), 0, 0, 3, 0)
    return b"BM" + struct.pack("<III", 78, 0, 66) + header + palette + rows


def masked_bmp(order):
    """Of 32 bits, with the channels' bytes in that order."""
    masks = [255 << 8 * order.index(band) if band in order else 0 for band in "RGBA"]
    header = struct.pack("<IiiHHIIiiII4I", 108, 5, 3, 1, 32, 3, 60, 0, 0, 0, 0, *masks)
    return (
        b"BM"
        + struct.pack("<III", 182, 0, 122)
        + header.ljust(108, b"\0")
        + bytes(range(9, 249, 4))
    )


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA"])
def test_any_image_converts_as_pillow_converts_it(read, write, tmp_path, mode):
    kinds = {"PNG": "1 L LA P RGBA", "BMP": "1 L P RGB RGBA", "GIF": "P", "JPEG": "L RGB CMYK"}
    images = [saved(COLOURS.convert(m), format) for format in kinds for m in kinds[format].split()]
    images += [saved(COLOURS.quantize(4), bits=2, transparency=1), four_bit_bmp()]
    images += [masked_bmp(order) for order in ("XBGR", "RGBA", "BGRA", "ABGR")]
    for number, image in enumerate(images):
        write(image, f"a/{number}.png")
    result = read(tmp_path, {"image": {"shape": [3, 5, len(mode)]}})
    assert not result.bad
    for image, pixels in zip(images, result["image"], strict=True):
        expected = np.asarray(Image.open(io.BytesIO(image)).convert(mode), int).ravel()
        rounding = 4 if image.startswith(b"\xff") else int(mode == "L")
        assert np.abs(pixels - expected).max() <= rounding


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_a_photo_stands_as_a_viewer_shows_it(read, write, tmp_path, format):
    images = []
    for orientation in range(10):
        exif = Image.Exif()
        exif.endian = "<>"[orientation % 2]
        exif[0x010F], exif[0x0112] = "a camera", orientation
        lying = COLOURS.transpose(Image.TRANSPOSE) if 5 <= orientation <= 8 else COLOURS
        images.append(saved(lying, format, exif=exif, quality=100, subsampling=0))
        write(images[-1], f"a/{orientation}.jpg")
    expected = np.stack([ImageOps.exif_transpose(Image.open(io.BytesIO(each))) for each in images])
    result = read(tmp_path, ["image"])
    assert np.abs(np.reshape(result["image"], expected.shape) - expected).max() <= 16  # JPEG
    served = decoding.decode(tf.constant(images), "image", "uint8", (3, 5, 3))
    assert served.numpy().reshape(10, -1).tolist() == result["image"]


def test_depths_are_exact_or_refused(read, write, tmp_path):
    depths = [100, 250, 1000, 65535]
    deep = saved(Image.fromarray(np.array([depths], np.uint16)))
    write(deep, "a/0.png")
    write(saved(Image.new("L", (4, 1), 7)), "a/1.png")
    for keys in ({}, {"dtype": "uint16"}, {"shape": [1, 4, 1], "dtype": "int64"}):
        assert read(tmp_path, {"image": keys})["image"] == [depths, [7] * 4]
    served = decoding.decode(tf.constant([deep]), "image", "uint16", (1, 2), resize=True)
    assert served.numpy().tolist() == [[[250, 65535]]]
    assert "set `dtype: uint16`" in read(tmp_path, {"image": {"dtype": "uint8"}}).reason(0)
    with pytest.raises(JobError, match="16 bits"):
        read(tmp_path, {"image": {"scale": "unit"}})


def test_a_path_is_relative_to_its_file_and_stays_in_the_folder(read, write, tmp_path):
    for shade, name in enumerate(["in/a/1.png", "in/b/1.png", "input/1.png"]):
        write(saved(Image.new("L", (4, 1), shade)), name)
    (tmp_path / "in/b/link.png").symlink_to(tmp_path / "input/1.png")
    outside = ["../../input/1.png", str(tmp_path / "input/1.png"), "link.png"]
    names = ["1.png", "../a/1.png", str(tmp_path / "in/b/1.png"), *outside, "2.png", ".", None]
    write("x\n1.png\n", "in/a/rows.csv")
    write("".join(json.dumps({"x": name}) + "\n" for name in names), "in/b/rows.jsonl")
    result = read(tmp_path / "in", {"x": FILE})
    assert [pixels[0] for pixels in result.good("x")] == [0, 1, 0, 1]
    for row, name in enumerate(outside, 4):
        assert (
            "outside the input's folder" in result.reason(row) and result.bad[row]["value"] == name
        )
    assert result.reason(7) == f"there is no file '{tmp_path}/in/b/2.png'"
    assert list(result.bad) == [4, 5, 6, 7, 8, 9]


def test_files_in_an_object_store(read, memory):
    storage.write(f"{memory}/in/rows.csv", b"x\nf/../f/1.png\n../1.png\nf/2.png\n")
    for name in ("in/f/1.png", "1.png"):
        storage.write(f"{memory}/{name}", saved(Image.new("L", (4, 1), 3)))
    result = read(f"{memory}/in/rows.csv", {"x": FILE})
    assert result.good("x") == [[3] * 4]
    assert "outside" in result.reason(1) and "no file" in result.reason(2)


def test_no_image_at_all_names_the_cause(read, write):
    path = write("x\ncat.png\n")
    with pytest.raises(DataError, match="there is no file .*cat.png"):
        read(path, {"x": FILE})
    with pytest.raises(DataError, match="`decode: image_file`"):
        read(path, {"x": {"decode": "image"}})


def test_the_stamp_follows_the_named_images_alone(write):
    path = write("x\na/1.png\na/b/2.png\nmissing.png\n")
    job = Job.model_validate({"input": str(path), "features": {"x": FILE}, "output": "unused"})
    stamps = []
    for name in ("a/1.png", "a/b/2.png", "a/unnamed.png", "a/1.png"):
        write(saved(Image.new("L", (len(stamps) * 50 + 1, 1))), name)
        stamps.append(inputs.stamp_images(job, inputs.find_files(job.input)))
    assert stamps[1] == stamps[2] and len(set(stamps)) == 3
