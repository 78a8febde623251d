"""Numbers as people type them and spreadsheets save them."""

import re
import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal

import numpy as np

from unflow.core import dtypes
from unflow.core.dtypes import Array, DType
from unflow.data.table import CellError, Table, quoted

_OTHER_MARK = {".": ",", ",": "."}
_PATTERNS = {
    mark: re.compile(
        rf"[+-]?(?=\{mark}?\d)(?:[1-9]\d{{0,2}}([{other} '\u2019])\d{{3}}(?:\1\d{{3}})*|\d*)"
        rf"(?:\{mark}\d*)?(?:e[+-]?\d{{1,4}})?|[+-]?(?:nan|inf|infinity)"
    )
    for mark, other in _OTHER_MARK.items()
}
_TRUTH = {"true": 1, "false": 0, "yes": 1, "no": 0}


def is_number(cell: str | bytes) -> bool:
    text = _plain(cell)
    return any(pattern.fullmatch(text) for pattern in _PATTERNS.values())


def _plain(cell: str | bytes) -> str:
    text = cell.decode(errors="replace") if isinstance(cell, bytes) else cell
    if not text.isascii():
        # Only wide forms and spaces: NFKC as a whole would make 102 of a squared 10.
        text = re.sub(r"[\uff01-\uff5e\s]", lambda wide: unicodedata.normalize("NFKC", wide[0]), text)
    return text.replace("\u2212", "-").strip().lower()


class NumberFormat:
    """One file's decimal mark. The first rows that show it decide for all the others."""

    def __init__(self, mark: str | None = ".", separator: str = ",") -> None:
        self.mark = mark
        self._semicolons = separator == ";"

    def settle(self, table: Table, columns: Mapping[str, Array]) -> None:
        text = b"".join(b"".join(cells.tolist()) for cells in columns.values())
        if b"," not in text and (b"." not in text or not self._semicolons):
            self.mark = "." if b"." in text else None
            return
        shown: set[str] = set()
        doubtful: dict[str, tuple[str, int]] = {}
        for name, cells in columns.items():
            for row, cell in enumerate(map(_plain, cells.tolist())):
                marks = [mark for mark, pattern in _PATTERNS.items() if pattern.fullmatch(cell)]
                if len(marks) == 1:
                    shown.add(marks[0])
                elif marks and ("." in cell or "," in cell):
                    doubtful.setdefault("." if "." in cell else ",", (name, row))
        usual = "," if self._semicolons else "."
        if shown:
            self.mark = "." if "." in shown else ","
        elif unusual := doubtful.get(_OTHER_MARK[usual]):
            name, row = unusual
            raise CellError(
                row,
                f"{quoted(columns[name][row])} may have a decimal mark or a thousands separator; "
                "say which the decimal mark is, with --decimal . or --decimal ,",
            ).located(table, name)
        elif doubtful:
            self.mark = usual

    @np.errstate(over="ignore")  # as in TensorFlow, a number too large for a float is infinite
    def parse(self, cells: Array, dtype: DType) -> Array:
        """The numbers in a column of `bytes`."""
        items = cells.tolist()
        with suppress(ValueError, OverflowError):
            return self._parse_plain(items, dtype)
        values = []
        for row, cell in enumerate(items):
            try:
                values.append(self._parse_one(cell, dtype))
            except ValueError as error:
                raise CellError(row, f"{quoted(cell)} {error}") from None
        return np.array(values, dtype if dtype.kind in "iub" else None).astype(dtype)

    def _parse_plain(self, items: list[bytes], dtype: DType) -> Array:
        text = b";".join(items)
        if dtype.kind in "bc" or b"_" in text:  # Python would read 2024_01 as a number
            raise ValueError
        if dtypes.is_integer(dtype):
            return np.fromiter(map(int, items), dtype, len(items))
        if self.mark == ",":
            if b"." in text or text.count(b";") >= len(items):
                raise ValueError
            items = text.replace(b",", b".").split(b";")
        return np.fromiter(map(float, items), np.float64, len(items)).astype(dtype)

    def _parse_one(self, cell: bytes, dtype: DType) -> int | float | complex:
        text, mark = _plain(cell), self.mark or "."
        if text in _TRUTH:
            return _TRUTH[text]
        if not (match := _PATTERNS[mark].fullmatch(text)):
            if dtypes.is_complex(dtype):
                with suppress(ValueError):
                    return complex(text)
            if is_number(cell):
                raise ValueError(f"is not a number where the decimal mark is '{mark}' (see --decimal)")
            raise ValueError("is neither true nor false" if dtype == dtypes.BOOL else "is not a number")
        text = (text.replace(match[1], "") if match[1] else text).replace(mark, ".")
        if dtype.kind not in "iub":
            return float(text)
        number = Decimal(text)
        if not number.is_finite() or number != number.to_integral_value():
            raise ValueError(f"is not a whole number, as {dtype} needs")
        if not dtypes.lowest(dtype) <= number <= dtypes.highest(dtype):
            raise ValueError(f"is outside the range of {dtype}")
        return int(number)
