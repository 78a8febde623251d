"""Whether two sets of results are the same answer."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from unflow.core import dtypes
from unflow.core.dtypes import Array, DType
from unflow.core.specs import RaggedTensor, TensorSpec

Tensors = dict[str, Array]

_EPSILONS = {"float16": 2.0**-10, "bfloat16": 2.0**-7, "float32": 2.0**-23, "float64": 2.0**-52}
_TOLERANCES = {"float16": 1e-2, "bfloat16": 5e-2, "float32": 1e-4, "float64": 1e-6}
_ALMOST_ZERO = 0.01  # times the tolerance: engines approximate functions such as sigmoid to an absolute error
_SPREADS = 4  # how many times the effect of rounding is still rounding


def flatten(values: Mapping[str, Any]) -> Tensors:
    """With the parts of a sparse or ragged tensor as `key/0`, `key/1` and so on, as exported files name them."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        value = (value.flat_values, *value.nested_row_splits) if isinstance(value, RaggedTensor) else value
        flat |= {f"{key}/{i}": part for i, part in enumerate(value)} if isinstance(value, tuple) else {key: value}
    return {key: np.asarray(value) for key, value in flat.items()}


def flat_specs(specs: Mapping[str, TensorSpec]) -> dict[str, TensorSpec]:
    return {
        f"{key}/{index}" if spec.parts else key: part._replace(optional=spec.optional)
        for key, spec in specs.items()
        for index, part in enumerate(spec.parts or (spec,))
    }


def _precision(dtype: DType) -> str:
    return (dtypes.real_part(dtype) if dtypes.is_complex(dtype) else dtype).name


def epsilon(dtype: DType) -> float:
    """Zero for the types that do not round."""
    return _EPSILONS.get(_precision(dtype), 0.0)


@dataclass(frozen=True)
class Difference:
    output: str
    description: str

    def __str__(self) -> str:
        return f"output '{self.output}': {self.description}"


class Comparison:
    """One output of two runs. Floats may differ by `tolerance` times the largest of the expected values."""

    def __init__(self, expected: Array, actual: Array, tolerance: float | None = None) -> None:
        self.expected, self.actual = expected, actual
        self.is_comparable = expected.shape == actual.shape and expected.dtype == actual.dtype
        self.largest_error = 0.0
        self.wrong = np.ones((), bool)
        if self.is_comparable:
            self._error = _distance(expected, actual)
            self._allowed = 0.0
            if epsilon(expected.dtype):
                scale = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
                tolerance = _TOLERANCES[_precision(expected.dtype)] if tolerance is None else tolerance
                self._allowed = tolerance * max(scale, _ALMOST_ZERO)
                self.largest_error = float(self._error[np.isfinite(self._error)].max(initial=0))
            self.wrong = np.asarray(self._error > self._allowed)

    @property
    def differs(self) -> bool:
        return bool(self.wrong.any())

    def excuse(self, steady: Array, shaken: Array | None) -> None:
        """Accept the elements that rounding alone moves as far: `shaken` is `steady` with other rounding."""
        if self.expected.dtype != self.actual.dtype:
            return
        if shaken is None or shaken.shape != steady.shape:
            self.wrong = np.zeros((), bool)
        elif self.is_comparable and steady.shape == self.expected.shape:
            self.wrong = self.wrong & (self._error > self._allowed + _SPREADS * _distance(steady, shaken))

    def excuse_undefined(self) -> None:
        if self.is_comparable and epsilon(self.expected.dtype):
            self.wrong = self.wrong & np.isfinite(self.expected)

    def describe(self) -> str:
        expected, actual = self.expected, self.actual
        if not self.is_comparable:
            return " against ".join(dtypes.describe(array.dtype, array.shape) for array in (expected, actual))
        worst = np.unravel_index(np.argmax(np.where(self.wrong, self._error, -1)), expected.shape)
        values = " against ".join(f"{array[worst]!s:.60}" for array in (expected, actual))
        count = np.count_nonzero(self.wrong)
        return f"{count:,} of {expected.size:,} values differ, such as {values} at {[int(i) for i in worst]}"


def _distance(one: Array, other: Array) -> Array:
    """Infinite between unequal values that are not both finite floats."""
    if not epsilon(one.dtype):
        return np.where(one == other, 0.0, np.inf)
    one, other = (array.astype(np.complex128 if dtypes.is_complex(one.dtype) else np.float64) for array in (one, other))
    with np.errstate(all="ignore"):
        apart = np.nan_to_num(np.abs(one - other), nan=np.inf, posinf=np.inf)
    return np.where((one == other) | (np.isnan(one) & np.isnan(other)), 0.0, apart)


def excuse_rounding(comparisons: Mapping[str, Comparison], steady: Tensors, trials: Iterable[Tensors | None]) -> None:
    """Draws trials only while a difference is unexplained."""
    for trial in trials:
        for name in comparisons.keys() & steady.keys():
            comparisons[name].excuse(steady[name], None if trial is None else trial[name])
        if not any(comparison.differs for comparison in comparisons.values()):
            return
