import io
import struct
import zlib

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from tests.oracle import case, ints, raw, strings, table
from unflow.core.errors import LimitError, UnflowError
from unflow.kernels import images, png

PIXELS = ints(21, 27, 4, dtype=np.uint8, high=256)
DEEP = ints(5, 6, 4, dtype=np.uint16, high=65536)


def picture(mode="RGB", pixels=PIXELS):
    return Image.fromarray(pixels).convert(mode)


def saved(image, format, **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return strings(file.getvalue())


def exact(op, contents, **attrs):
    return case(op, contents=contents, **attrs)


def with_transparency(depth, kind, transparency, palette=b""):
    """One row of one channel, in a form that Pillow does not write."""
    row = bytes([0b00011011, 0x12, 0x21, 0xEF])
    head = struct.pack(">IIBB3x", len(row) * 8 // depth, 1, depth, kind)
    chunks = {b"IHDR": head, b"PLTE": palette, b"tRNS": transparency, b"IDAT": zlib.compress(b"\0" + row)}
    body = b"".join(png._chunk(name, content) for name, content in chunks.items() if content)
    return strings(png.SIGNATURE + body + png._chunk(b"IEND", b""))


JPEG, PNG = saved(picture(), "JPEG"), saved(picture(), "PNG")
STILL = saved(picture(), "GIF")
WIDER_THAN_ITS_FRAME = strings(STILL.item()[:6] + struct.pack("<HH", 30, 25) + STILL.item()[10:])
MOVING = saved(
    picture("RGBA", PIXELS * (PIXELS > 99)), "GIF", save_all=True, disposal=2,
    append_images=[picture("RGBA", PIXELS[::-1] * (PIXELS > 150))],
)  # fmt: skip

test_jpeg = table(
    [exact(raw.DecodeJpeg, saved(picture(), "JPEG", subsampling=kind, quality=90)) for kind in range(3)],
    [exact(raw.DecodeJpeg, saved(picture(), "JPEG", subsampling=1), ratio=ratio) for ratio in (2, 8)],
    [exact(raw.DecodeJpeg, saved(picture(mode), "JPEG"), channels=3) for mode in ("L", "CMYK")],
    [exact(raw.DecodeJpeg, saved(picture(pixels=PIXELS[:side, :side]), "JPEG")) for side in (1, 4, 5, 16)],
    exact(raw.DecodeJpeg, saved(picture(), "JPEG", progressive=True)),
    exact(raw.DecodeJpeg, saved(picture(), "JPEG", keep_rgb=True)),
    exact(raw.DecodeJpeg, saved(picture("CMYK"), "JPEG", subsampling=2)),
    exact(raw.DecodeJpeg, JPEG, channels=1),
    exact(raw.DecodeJpeg, JPEG, ratio=4),
    exact(raw.DecodeJpeg, JPEG, fancy_upscaling=False),
    exact(raw.DecodeJpeg, JPEG, dct_method="INTEGER_ACCURATE"),
    [
        exact(raw.DecodeAndCropJpeg, JPEG, crop_window=window)
        for window in ([3, 5, 10, 9], [2, 16, 14, 11], [0, 0, 16, 16])
    ],
    exact(raw.DecodeAndCropJpeg, JPEG, crop_window=[3, 5, 30, 9]).failing(),
    exact(raw.ExtractJpegShape, JPEG),
    exact(raw.DecodeJpeg, strings(JPEG.item() + b"trailing")),
    exact(raw.DecodeJpeg, PNG),
    exact(raw.DecodeJpeg, JPEG, channels=4).failing(),
    [exact(raw.DecodeJpeg, strings(JPEG.item()[:size])).failing() for size in (0, 100, 700, -2)],
)

test_png = table(
    [
        case(lambda contents: [tf.io.decode_png(contents, channels) for channels in (0, 1, 3, 4)], contents)
        for contents in [
            *(saved(picture(mode), "PNG") for mode in ("1", "L", "LA", "P", "RGB", "RGBA")),
            saved(picture("RGB").convert("P"), "PNG", transparency=3),
            saved(picture(), "PNG", transparency=tuple(PIXELS[0, 0, :3].tolist())),
            *(with_transparency(depth, 0, bytes([0, level])) for depth, level in ((1, 1), (2, 2), (4, 14), (8, 18))),
            *(with_transparency(2, 3, alphas, bytes(range(12))) for alphas in (b"\xff\xff", b"\x80", b"\xff\0")),
            strings(PNG.item()[:33] + png._chunk(b"gAMA", struct.pack(">I", 45455)) + PNG.item()[33:]),
        ]
    ],
    [
        case(
            lambda contents: [tf.io.decode_png(contents, 0, dtype) for dtype in (tf.uint8, tf.uint16)],
            png.encode(DEEP[..., :channels], compression=-1),
        )
        for channels in (1, 2, 3, 4)
    ],
    exact(raw.DecodePng, PNG, dtype=tf.uint16),
    exact(raw.DecodePng, STILL),
    exact(raw.DecodePng, MOVING).failing(),
    exact(raw.DecodePng, strings(PNG.item()[:200])).failing(),
)

test_other_formats = table(
    [exact(raw.DecodeGif, contents) for contents in (STILL, MOVING, WIDER_THAN_ITS_FRAME)],
    [
        exact(raw.DecodeBmp, saved(picture(mode), "BMP"), channels=channels)
        for mode in ("L", "RGB", "RGBA")
        for channels in (0, 3, 4)
    ],
    [exact(raw.DecodeWebP, saved(picture(mode), "WebP")) for mode in ("RGB", "RGBA")],
    [
        exact(raw.DecodeImage, contents, dtype=dtype)
        for contents in (JPEG, PNG, MOVING)
        for dtype in (tf.uint16, tf.float32)
    ],
    exact(raw.DecodeImage, MOVING, expand_animations=False),
    exact(raw.DecodeBmp, PNG).failing(),
    exact(raw.DecodeImage, strings(b"not an image")).failing(),
)

test_encoding = table(
    case(raw.EncodeJpeg, image=PIXELS[..., :3]),
    case(raw.EncodeJpeg, image=PIXELS[..., :1], quality=40, optimize_size=True, density_unit="cm", x_density=7),
    case(raw.EncodeJpeg, image=PIXELS[..., :3], progressive=True, chroma_downsampling=False),
    case(raw.EncodeJpegVariableQuality, images=PIXELS[..., :3], quality=np.int32(60)),
    case(raw.EncodeJpeg, image=PIXELS).failing(),
    [case(lambda x: tf.io.decode_png(tf.io.encode_png(x), dtype=x.dtype), x) for x in (PIXELS, DEEP)],
    case(raw.EncodePng, image=np.stack([PIXELS, PIXELS // 64])),
    case(raw.EncodePng, image=PIXELS[:0]).failing(),
)


def decode(data, kind):
    options = {"formats": (kind,), "channels": 0, "dtype": np.uint8, "frames": "first"}
    return images.decode(strings(data), **options, ratio=1, smooth=True, fast=True)


def test_a_small_file_cannot_claim_a_huge_image():
    data = JPEG.item()
    at = data.index(b"\xff\xc0") + 5
    with pytest.raises(LimitError, match="pixels"):
        decode(data[:at] + struct.pack(">HH", 60000, 60000) + data[at + 4 :], "JPEG")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "GIF", "BMP", "WebP"])
def test_a_damaged_file_gives_an_image_or_an_error_of_ours(kind):
    data = np.frombuffer(saved(picture(pixels=PIXELS[:9, :9]), kind).item(), np.uint8)
    generator, refused = np.random.default_rng(0), 0
    for _ in range(150):
        damaged = data[: generator.integers(len(data) * 3)].copy()
        damaged[generator.integers(len(damaged) or 1, size=min(len(damaged), 3))] = generator.choice([0, 1, 17, 255])
        try:
            assert decode(damaged.tobytes(), kind).dtype == np.uint8
        except UnflowError:
            refused += 1
    assert refused > 10
