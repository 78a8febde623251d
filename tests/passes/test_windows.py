import pytest

from tests.passes.rewrites import conv, dense, floats, only, rewritten, steps
from unflow.core.errors import InvalidArgumentError
from unflow.ir import primitives as p
from unflow.ir.windows import place
from unflow.runtime.interpreter import Host, Interpreter

BORDER = [(0, 0), (1, 2), (2, 1), (0, 0)]


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_zeros_fold_into_a_convolution(padding):
    function = rewritten(lambda b, x: conv(b, b.pad(x, BORDER), 3, 2, 2, padding), ("n", "h", 6, 2))
    assert steps(function) == "Conv"


def test_causal_padding_folds_into_a_one_dimensional_convolution():
    def body(b, x):
        image = b.expand(b.pad(x, [(0, 0), (2, 0), (0, 0)]), 1)
        at = place(image.shape[1:3], (1, 3), (1, 1), (1, 1), "VALID")
        return b.maximum(b.squeeze(b.emit(p.Conv(*at), image, b.const(floats(1, 3, 2, 4))), [1]) + floats(4), 0)

    assert steps(rewritten(body, ("n", "l", 2))) == "Reshape Conv add max Reshape"


@pytest.mark.parametrize(("pads", "fill"), [(BORDER, 1), ([(0, 0), (1, 1), (1, 1), (1, 0)], 0)])
def test_other_padding_stays(pads, fill):
    assert steps(rewritten(lambda b, x: conv(b, b.pad(x, pads, fill), 3, 2), (1, 4, 4, 2))) == "Pad Conv"


@pytest.mark.parametrize(
    ("floor", "op", "border", "folds"),
    [(0, "max", 1, True), (-1, "max", 1, False), (0, "mean", 1, False), (0, "max", 3, False)],
)
def test_zeros_fold_into_a_pool_only_if_they_cannot_matter(floor, op, border, folds):
    def body(b, x):
        padded = b.pad(b.maximum(x - 1, floor), [(0, 0), (border, border), (border, border), (0, 0)])
        return b.emit(p.Pool(*place(padded.shape[1:3], (3, 3), (2, 2), (1, 1), "VALID"), op, (3, 3)), padded)

    assert ("Pad" not in steps(rewritten(body, ("n", 6, 6, 2)))) == folds


def dilated(b, x, stride=1):
    n, h, w, c = x.shape
    padded = b.pad(x, [(0, 0), (2, 2 + -(h + 4) % 2), (3, 3 + -(w + 6) % 3), (0, 0)])
    rows, columns = padded.shape[1] // 2, padded.shape[2] // 3
    tiles = b.transpose(b.reshape(padded, (n, rows, 2, columns, 3, c)), (2, 4, 0, 1, 3, 5))
    y = conv(b, b.reshape(tiles, (6 * n, rows, columns, c)), 3, 4, stride, "VALID")
    tiles = b.transpose(b.reshape(y, (2, 3, n, *y.shape[1:])), (2, 3, 0, 4, 1, 5))
    image = b.reshape(tiles, (n, y.shape[1] * 2, y.shape[2] * 3, 4))
    return b.slice(image, (0,) * 4, (n, h // stride, w // stride, 4)) * floats(4)


@pytest.mark.parametrize("shape", [(1, 7, 8, 2), ("n", 7, 8, 2), ("n", "h", "w", 2)])
def test_blocks_fold_into_dilation(shape):
    function = rewritten(dilated, shape, h=7, w=8)
    assert steps(function) == "Conv"
    assert only(function, p.Conv).primitive.dilations == (2, 3)


def test_blocks_around_a_strided_convolution_stay():
    assert "Transpose" in steps(rewritten(lambda b, x: dilated(b, x, 2), (1, 8, 12, 2)))


def stage_boundary(b, x, window=1):
    y = b.maximum(x + conv(b, b.maximum(conv(b, x, 3, 2), 0), 1, 4), 0)
    return conv(b, y, 1, 3, 2, "VALID"), conv(b, y, window, 5, 2, "VALID")


def strides(function):
    return [node.primitive.strides[0] for node in function.nodes if isinstance(node.primitive, p.Conv)]


@pytest.mark.parametrize("side", [7, 8])
def test_pixels_that_every_reader_skips_are_not_computed(side):
    function = rewritten(stage_boundary, ("n", side, side, 4))
    assert steps(function) == "Conv max Conv Slice add max Conv Conv"
    assert strides(function) == [2, 1, 1, 1]


def test_pixels_that_one_reader_needs_are_computed():
    assert strides(rewritten(lambda b, x: stage_boundary(b, x, 3), ("n", 8, 8, 4))) == [1, 1, 2, 2]


def test_a_slice_out_of_range_still_fails():
    function = rewritten(lambda b, x: b.pick(dense(b, x, 4), 1, 2), ("n", "l", 4))
    assert steps(function) == "Slice MatMul add Reshape"
    with pytest.raises(InvalidArgumentError, match="does not fit"):
        Interpreter(function, Host())([floats(1, 2, 4)])


def test_a_slice_stops_where_a_size_may_broadcast():
    def body(b, x, y):
        return b.slice_axis(x + y, 0, 1, 1)

    assert steps(rewritten(body, ("n", 2), ("m", 2), m=1)) == "add Slice"
