"""Decoding and encoding images."""

import struct

from unflow.core import dtypes
from unflow.core.dtypes import DType
from unflow.core.errors import InvalidArgumentError
from unflow.ir.nodes import Value
from unflow.kernels import images, jpeg, png
from unflow.ops.lowering import Lowering
from unflow.ops.registry import lowers, refuse

# What each op accepts, its own format first.
FORMATS = {
    "DecodeJpeg": ("JPEG", "PNG", "GIF"),
    "DecodePng": ("PNG", "JPEG", "GIF"),
    "DecodeGif": ("GIF", "JPEG", "PNG"),
    "DecodeAndCropJpeg": ("JPEG",),
    "DecodeBmp": ("BMP",),
    "DecodeWebP": ("WebP",),
    "DecodeImage": ("JPEG", "PNG", "GIF", "BMP", "WebP"),
}

refuse("DecodeJxl", because="Pillow does not read JPEG XL")


# A file that is cut short is an error, also where TensorFlow would be allowed to make up the rest.
@lowers(
    *FORMATS, channels={0, 1, 2, 3, 4}, ratio={1, 2, 4, 8}, dct_method={"", "INTEGER_FAST", "INTEGER_ACCURATE"},
    ignores=["try_recover_truncated", "acceptable_fraction"],
)  # fmt: skip
def decode_image(
    b: Lowering, contents: Value, *crop: Value, op: str, channels: int = 0, dtype: DType = dtypes.UINT8,
    expand_animations: bool = False, ratio: int = 1, fancy_upscaling: bool = True, dct_method: str = "",
) -> tuple[Value, ...]:  # fmt: skip
    animated = op in ("DecodeGif", "DecodeWebP")
    channels = 3 if op == "DecodeGif" else channels
    shape = None if expand_animations else [*[None] * (2 + animated), channels or None]
    return b.kernel(
        images.decode, b.with_rank(contents, 0), *(b.with_shape(window, [4]) for window in crop),
        results=[(dtype, shape)], formats=FORMATS[op], channels=channels, dtype=dtype,
        frames="all" if animated or expand_animations else "first" if op == "DecodeImage" else "only",
        ratio=ratio, smooth=fancy_upscaling, fast=dct_method != "INTEGER_ACCURATE",
    )  # fmt: skip


@lowers("ExtractJpegShape")
def extract_jpeg_shape(b: Lowering, contents: Value, *, output_type: DType) -> tuple[Value, ...]:
    return b.kernel(images.jpeg_shape, b.with_rank(contents, 0), results=[(output_type, [3])])


@lowers("EncodeJpeg", "EncodeJpegVariableQuality")
def encode_jpeg(
    b: Lowering, image: Value, *given_quality: Value,
    format: str = "", quality: int = 95, progressive: bool = False, optimize_size: bool = False,
    chroma_downsampling: bool = True, density_unit: str = "in", x_density: int = 300, y_density: int = 300,
    xmp_metadata: bytes = b"",
) -> tuple[Value, ...]:  # fmt: skip
    image = b.with_shape(image, (None, None, {"grayscale": 1, "rgb": 3}.get(format)))
    density = struct.pack(">BHH", 1 if density_unit == "in" else 2, x_density & 0xFFFF, y_density & 0xFFFF)
    return b.kernel(
        jpeg.encode, image, b.with_rank(given_quality[0], 0) if given_quality else b.const(quality),
        results=[(dtypes.STRING, [])], progressive=progressive, optimize=optimize_size, subsample=chroma_downsampling,
        density=density, xmp=xmp_metadata,
    )  # fmt: skip


@lowers("EncodePng")
def encode_png(b: Lowering, image: Value, *, compression: int) -> tuple[Value, ...]:
    if image.rank < 3:
        raise InvalidArgumentError(f"an image has at least three axes, but this is {image.type}")
    return b.kernel(png.encode, image, results=[(dtypes.STRING, image.shape[:-3])], compression=compression)
