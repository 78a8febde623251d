"""The limits that keep a hostile or damaged model from exhausting the machine."""

import math
import os
from collections.abc import Sequence

from unflow.core.errors import LimitError

MAX_RANK = 32
MAX_CALL_DEPTH = 64
MAX_LOWERED_NODES = 5_000_000  # with calls inlined
MAX_NODE_PORTS = 1 << 20
MAX_ARCHIVE_FILES = 100_000
MAX_ARCHIVE_GROWTH = 20  # times its packed size, for an archive that unpacks to more than SMALL_ARCHIVE_BYTES
SMALL_ARCHIVE_BYTES = 1 << 30
MAX_RECORD_BYTES = 1 << 30  # one record or line of a data file
MAX_IMAGE_PIXELS = 1 << 28  # of a decoded image, over all its frames
MAX_TENSOR_BYTES = int(os.environ.get("UNFLOW_MAX_TENSOR_BYTES", 0)) or (
    os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
)


def check_tensor_size(shape: Sequence[int], itemsize: int) -> None:
    size = math.prod(shape) * itemsize
    if size > MAX_TENSOR_BYTES:
        raise LimitError(
            f"a tensor of shape {list(shape)} needs {size:,} bytes; "
            f"the limit is {MAX_TENSOR_BYTES:,} (UNFLOW_MAX_TENSOR_BYTES)"
        )


def check_image_size(width: int, height: int) -> None:
    if width * height > MAX_IMAGE_PIXELS:
        raise LimitError(f"the image has {width * height:,} pixels; the limit is {MAX_IMAGE_PIXELS:,}")
