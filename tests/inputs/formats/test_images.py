import io
import struct
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from beam_jobs.errors import DataError, JobError
from beam_jobs.inputs.values.images import read_header


def picture(mode, colour, size=(3, 2), format="PNG", **options):
    file = io.BytesIO()
    Image.new(mode, size, colour).save(file, format, **options)
    return file.getvalue()


def test_a_folder_is_decoded_by_content(read, write, tmp_path):
    write(picture("L", 7), "cat/1.png")
    write(picture("RGB", (1, 2, 3)), "cat/2.jpg")
    write(picture("RGBA", (4, 5, 6, 9)), "dog/3.png")
    empty = write(b"", "dog/4.png")
    write(b"junk", "dog/.DS_Store")
    result = read(tmp_path, {"image": {"scale": "unit"}, "label": {"encode": "index"}})
    assert result.source.columns[0].shape == (2, 3, 3)
    assert result.good("image") == [[7, 7, 7] * 6, [1, 2, 3] * 6, [4, 5, 6] * 6]
    assert (result["label"], result.files) == ([b"cat", b"cat", b"dog", b"dog"], [0, 1, 2, 3])
    assert result.bad == {
        3: {"column": "image", "value": str(empty), "reason": "the file is empty"}
    }


def test_unusable_images_are_bad_rows(read, write, tmp_path):
    good = picture("RGB", (1, 2, 3))
    header = b"IHDR" + struct.pack(">II", 50_000, 50_000) + good[24:29]
    huge = good[:12] + header + struct.pack(">I", zlib.crc32(header)) + good[33:]
    for name, content in enumerate(
        [good, good[:45], b"text", picture("RGB", 0, (8, 8)), huge, good]
    ):
        write(content, f"a/{name}.png")
    feature = {"decode": "image", "shape": [2, 3, 3]}
    result = read(tmp_path, {"image": feature})
    assert result.good("image") == [[1, 2, 3] * 6] * 2
    for row, words in enumerate(["damaged", "not a PNG", "`resize: true`", "the limit"], 1):
        assert words in result.reason(row) and result.bad[row]["value"].endswith(f"{row}.png")
    assert list(read(tmp_path, {"image": feature | {"resize": True}}).bad) == [1, 2, 4]


def test_images_in_a_column(read, tmp_path):
    grey = picture("L", 100, format="JPEG")
    cells = [grey] * 2000 + [None, picture("RGB", (255, 0, 0))]
    pq.write_table(pa.table({"x": cells}), tmp_path / "a.parquet")
    result = read(tmp_path, {"x": {"decode": "image"}})
    assert result["x"][0] == np.asarray(Image.open(io.BytesIO(grey))).ravel().tolist()
    assert result.reason(2000) == "is missing"
    assert "in colour" in result.reason(2001)


def test_a_flat_shape_is_no_image_shape(read, write):
    with pytest.raises(JobError, match="height, width"):
        read(write(picture("L", 7), "a/1.png"), {"image": {"shape": [6]}})


def test_no_image_at_all(read, write):
    with pytest.raises(DataError, match="no PNG or JPEG"):
        read(write(b"text", "a/1.png"), ["image"])


@pytest.mark.parametrize("format", ["PNG", "JPEG", "GIF", "BMP"])
def test_headers(format):
    data = picture("RGB", 0, (300, 20), format, progressive=True, comment=b"\xff\xc0 a decoy")
    header = read_header(data)
    assert header.shape == (20, 300, 3)
    assert {read_header(data[:size]) for size in range(len(data))} == {None, header}
