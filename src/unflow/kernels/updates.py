"""Updates of a variable that no primitive covers."""

from unflow.core.dtypes import Array
from unflow.kernels.elementwise import FUNCTIONS


def divide_rows(x: Array, rows: Array, divisors: Array) -> Array:
    """In order, since a row may be named twice and integers round each time."""
    result = x.copy()
    for position, row in enumerate(rows.tolist()):
        result[row] = FUNCTIONS["div"](result[row], divisors[position, ...])
    return result
