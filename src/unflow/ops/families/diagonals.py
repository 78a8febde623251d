"""Ops on the diagonals of matrices. Diagonal d holds the elements [i, i + d]."""

from typing import NamedTuple

from unflow.core import dtypes
from unflow.core.errors import InvalidArgumentError
from unflow.ir import dims
from unflow.ir.dims import Shape, Size
from unflow.ir.nodes import Value
from unflow.ops.lowering import Lowering
from unflow.ops.registry import lowers

ALIGNMENTS = {"LEFT_RIGHT", "RIGHT_LEFT", "LEFT_LEFT", "RIGHT_RIGHT"}  # of the diagonals above, then of those below


def matrices(x: Value) -> tuple[Shape, Size, Size]:
    """The batch, the rows and the columns."""
    if x.rank < 2:
        raise InvalidArgumentError(f"expected matrices, got {x.type}")
    return x.shape[:-2], x.shape[-2], x.shape[-1]


class Band(NamedTuple):
    """The diagonals from `high` down to `low`, packed as rows that are as long as the longest of them."""

    low: int
    high: int
    rows: Size
    columns: Size
    align: str

    @property
    def width(self) -> Size:
        return dims.minimum(self.rows + min(self.high, 0), self.columns - max(self.low, 0))

    @property
    def shape(self) -> Shape:
        return (self.width,) if self.low == self.high else (self.high - self.low + 1, self.width)

    def check(self, b: Lowering) -> None:
        for diagonal in {self.low, self.high} - {0}:
            inside = (-self.rows < diagonal) & (diagonal < self.columns)
            b.require(inside, "a {}x{} matrix has no diagonal {}", self.rows, self.columns, diagonal)

    def placement(self, b: Lowering, diagonal: Value) -> tuple[Value, Value]:
        """Where a diagonal starts in its row, and its length."""
        length = b.minimum(b.minimum(diagonal, 0) + self.rows, self.columns - b.maximum(diagonal, 0))
        above, below = (side == "RIGHT" for side in self.align.split("_"))
        return b.select(((diagonal >= 0) & above) | ((diagonal <= 0) & below), self.width - length, 0), length

    def unpack(self, b: Lowering, packed: Value, background: Value) -> Value:
        """Matrices with these diagonals, and the background elsewhere."""
        row, column = b.iota(self.rows, trailing=1), b.iota(self.columns)
        diagonal, batch = column - row, packed.shape[: packed.rank - len(self.shape)]
        if self.low == self.high == 0 and self.rows == self.columns:
            return b.select(b.equal(row, column), b.expand(packed, -1), background)
        inside = (diagonal >= self.low) & (diagonal <= self.high)
        place = (self.high - diagonal) * self.width + self.placement(b, diagonal)[0] + b.minimum(row, column)
        flat = b.reshape(packed, (*batch, dims.product(self.shape)))
        return b.select(inside, b.take(flat, b.select(inside, place, 0), -1), background)


def _limits(b: Lowering, k: Value | None) -> tuple[int, int]:
    limits = (0,) if k is None else b.ints(k)
    if len(limits) not in (1, 2) or limits[0] > limits[-1]:
        raise InvalidArgumentError(f"expected one diagonal, or the lowest and the highest, got {list(limits)}")
    return limits[0], limits[-1]


@lowers("MatrixDiag", "MatrixDiagV2", "MatrixDiagV3", align=ALIGNMENTS)
def matrix_diag(b: Lowering, packed: Value, *options: Value, align: str = "LEFT_LEFT") -> Value:
    """The options are the diagonals, the rows, the columns and the background. A size of -1 is the least that fits."""
    low, high = _limits(b, options[0] if options else None)
    rows, columns = (b.dim(size) for size in options[1:3]) if options else (-1, -1)
    if packed.rank < 1 + (low < high):
        raise InvalidArgumentError(f"{packed.type} has too few axes to hold the diagonals")
    least_rows, least_columns = packed.shape[-1] - min(high, 0), packed.shape[-1] + max(low, 0)
    square = dims.maximum(least_rows, least_columns)
    rows, columns = (
        dims.select(dims.equal(size, -1), dims.select(dims.equal(other, -1), square, least), size)
        for size, other, least in ((rows, columns, least_rows), (columns, rows, least_columns))
    )
    band = Band(low, high, rows, columns, align)
    packed = b.with_shape(packed, (*packed.shape[: -len(band.shape)], *band.shape))
    return band.unpack(b, packed, b.with_rank(options[3], 0) if options else b.zeros((), packed.dtype))


@lowers("MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3", keeps_shape=True, align=ALIGNMENTS)
def matrix_set_diag(b: Lowering, x: Value, packed: Value, k: Value | None = None, *, align: str = "LEFT_LEFT") -> Value:
    batch, rows, columns = matrices(x)
    band = Band(*_limits(b, k), rows, columns, align)
    band.check(b)
    return band.unpack(b, b.with_shape(packed, batch + band.shape), x)


@lowers("MatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3", align=ALIGNMENTS)
def matrix_diag_part(
    b: Lowering, x: Value, k: Value | None = None, padding: Value | None = None, *, align: str = "LEFT_LEFT"
) -> Value:
    batch, rows, columns = matrices(x)
    band = Band(*_limits(b, k), rows, columns, align)
    band.check(b)
    flat = b.reshape(x, (*batch, rows * columns))
    if band.low == band.high or padding is None:
        return b.take(flat, b.iota(band.width) * (columns + 1) + (max(band.low, 0) - min(band.low, 0) * columns), -1)
    diagonal = band.high - b.iota(band.high - band.low + 1, trailing=1)
    start, length = band.placement(b, diagonal)
    step = b.iota(band.width) - start
    inside = (step >= 0) & (step < length)
    place = step * (columns + 1) + b.maximum(diagonal, 0) - b.minimum(diagonal, 0) * columns
    return b.select(inside, b.take(flat, b.select(inside, place, 0), -1), b.with_rank(padding, 0))


@lowers("MatrixBandPart")
def matrix_band_part(b: Lowering, x: Value, below: Value, above: Value) -> Value:
    """A negative count keeps the whole triangle."""
    _, rows, columns = matrices(x)
    lower, upper = (b.dim(b.with_rank(count, 0)) for count in (below, above))
    b.require((lower <= rows) & (upper <= columns), "a band of {} and {} does not fit {}", lower, upper, x.shape)
    diagonal = b.iota(columns, dtypes.INT32) - b.iota(rows, dtypes.INT32, trailing=1)
    inside = (diagonal >= -dims.select(lower < 0, rows, lower)) & (diagonal <= dims.select(upper < 0, columns, upper))
    return b.select(inside, x, b.zeros((), x.dtype))


@lowers("Diag")
def diag(b: Lowering, x: Value) -> Value:
    if x.rank == 0:
        raise InvalidArgumentError("a scalar has no diagonal")
    return b.reshape(matrix_diag(b, b.reshape(x, [x.size])), x.shape * 2)


@lowers("DiagPart")
def diag_part(b: Lowering, x: Value) -> Value:
    if x.rank == 0:
        raise InvalidArgumentError("a scalar has no diagonal")
    half = x.shape[: x.rank // 2]
    return b.reshape(matrix_diag_part(b, b.reshape(b.with_shape(x, half * 2), [dims.product(half)] * 2)), half)
