"""Reads the attributes that TensorFlow's convolutions and poolings share."""

from collections.abc import Sequence
from typing import NamedTuple

from unflow.core.errors import InvalidArgumentError
from unflow.ir import dims, windows
from unflow.ir.builder import Builder
from unflow.ir.dims import Shape
from unflow.ir.nodes import Value

LAYOUTS = frozenset({"NHWC", "NCHW", "NDHWC", "NCDHW"})
PADDINGS = frozenset({"SAME", "VALID", "EXPLICIT"})


class Sliding(NamedTuple):
    """An op's attributes, each with one entry (or pair) for every axis of `layout`."""

    layout: str
    strides: Sequence[int]
    padding: str
    dilations: Sequence[int] = ()
    explicit_paddings: Sequence[int] = ()

    def channels_last(self, b: Builder, x: Value) -> Value:
        return b.relayout(x, self.layout, self._last)

    def restored(self, b: Builder, x: Value) -> Value:
        return b.relayout(x, self._last, self.layout)

    def reordered[T](self, entries: Sequence[T], what: str) -> tuple[T, ...]:
        if len(entries) != len(self.layout):
            raise InvalidArgumentError(f"{what} must have {len(self.layout)} entries, not {len(entries)}")
        return tuple(entries[self.layout.index(axis)] for axis in self._last)

    def spatial[T](self, entries: Sequence[T], what: str, neutral: object = 1) -> tuple[T, ...]:
        batch, *spatial, channels = self.reordered(entries, what)
        if batch != neutral or channels != neutral:
            raise InvalidArgumentError(f"{what} {list(entries)} may not apply to the batch or the channels")
        return tuple(spatial)

    def place(self, b: Builder, extent: Shape, window: Shape) -> windows.Placement:
        padding: str | windows.Pads = self.padding
        if padding == "EXPLICIT":
            if min(self.explicit_paddings, default=0) < 0:
                raise InvalidArgumentError(f"explicit_paddings {list(self.explicit_paddings)} must not be negative")
            pairs = list(zip(self.explicit_paddings[::2], self.explicit_paddings[1::2], strict=True))
            padding = self.spatial(pairs, "explicit_paddings", (0, 0))
        dilations = self.spatial(self.dilations or [1] * len(self.layout), "dilations")
        at = windows.place(extent, window, self.spatial(self.strides, "strides"), dilations, padding)
        for taps, size in zip(window, at.size):
            b.require(dims.nonnegative(taps - 1), "the window {} is empty", window)
            b.require(dims.nonnegative(size), "the window {} is larger than the image {}", window, extent)
        return at

    @property
    def _last(self) -> str:
        return self.layout.replace("C", "") + "C"
