"""Runs a natively compiled cluster. Sizes are worked out once for each shape; a call then only fills in addresses."""

import ctypes
import operator
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from unflow.core import dtypes
from unflow.core.dtypes import Array
from unflow.core.errors import DeadlineError, InvalidArgumentError, UnflowError
from unflow.ir import dims
from unflow.ir.primitives import CheckIndex
from unflow.ir.types import TensorType
from unflow.runtime import native_abi as abi
from unflow.runtime.interpreter import Host
from unflow.runtime.native_code import ENTRY, POOL, address_of, image_of
from unflow.runtime.native_frames import Arena, Call, Layout, lay_out

KEPT_SHAPES = 128
STRING_PARTS = np.dtype([("address", np.int64), ("length", np.int64)])


class Context:
    """What one caller needs for itself."""

    __slots__ = ("arena", "calls", "latest")

    def __init__(self) -> None:
        self.arena = Arena(0)
        self.calls: dict[Any, Call] = {}
        self.latest: Call | None = None


class Cluster:
    def __init__(self, payload: dict[str, Any], host: Host) -> None:
        self.payload, self.threads = payload, min(host.threads, abi.MAX_THREADS)
        self.image = image_of(payload)
        self.ticks: Array | None = None  # while profiling, of each instruction
        self._dtypes = [type.dtype for type in payload["parameters"]]
        self._result_dtypes = [
            STRING_PARTS if type.dtype == dtypes.STRING else type.dtype for type in payload["results"]
        ]
        self._told = not all(isinstance(type, TensorType) for type in payload["parameters"])
        self._idle: list[Context] = []
        self._entry = ENTRY(self.image.address + payload["entry"])
        POOL.grow(self.threads, self.image, payload["worker"])

    def __call__(self, inputs: Sequence[Any], deadline: float | None = None) -> list[Array]:
        arrays = [np.asarray(x, order="C") for x in inputs]
        arrays = [x if x.dtype is dtype else x.view(dtype) for x, dtype in zip(arrays, self._dtypes)]
        context = self._take()
        try:
            call = self._prepared(context, arrays)
            assert call is not None
            results = [np.empty(*form) for form in call.results]
            if status := self._entry(call.address, everything := (*arrays, *results)):
                finished = self._finish(call, everything, status, deadline)
                assert finished
            return [_boxed(x) if x.dtype is STRING_PARTS else x for x in results]
        finally:
            self._idle.append(context)

    def shortcut(self, names: Sequence[str], outputs: dict[str, int]) -> Callable[[Any, float | None], Any] | None:
        """From a dict of arrays to another. Generated code checks the inputs; None means that they did not fit."""
        if self._told or not outputs or any(dtype is STRING_PARTS for dtype in self._result_dtypes):
            return None
        idle, entry, empty, count = self._idle, self._entry, np.empty, len(names)
        pick: Any = operator.itemgetter(*names) if names else lambda feeds: ()
        (first, _), *others = places = list(outputs.items())

        def run(feeds: Any, deadline: float | None) -> dict[str, Array] | None:
            if type(feeds) is not dict or len(feeds) != count:
                return None
            try:
                arrays, context = (pick(feeds),) if count == 1 else pick(feeds), idle.pop()
            except LookupError:
                return None
            try:
                call = context.latest
                while call is not None:
                    results = [empty(*form) for form in call.results] if others else (empty(*call.results[0]),)
                    status = entry(call.address, everything := (*arrays, *results))
                    if not status or self._finish(call, everything, status, deadline):
                        return {name: results[place] for name, place in places} if others else {first: results[0]}
                    plain = all(type(array) is np.ndarray for array in arrays)
                    call = other if plain and (other := self._prepared(context, arrays)) is not call else None
            except InvalidArgumentError:
                pass  # the long way finds the same fault, and explains it
            finally:
                idle.append(context)
            return None

        return run

    def start_profile(self) -> None:
        self.ticks = np.zeros(len(self.payload["code"]), np.int64)
        self._idle.clear()

    @property
    def latest_layout(self) -> Layout | None:
        call = self._idle[-1].latest if self._idle else None
        return call.layout if call else None

    def _take(self) -> Context:
        try:
            return self._idle.pop()
        except IndexError:
            return Context()

    def _prepared(self, context: Context, arrays: Sequence[Array]) -> Call | None:
        key = tuple([array.shape for array in arrays]), arrays[-1].tobytes() if self._told else b""
        call = context.calls.get(key)
        if call is None:
            layout: Layout | None = lay_out(self.payload, arrays, self.threads)
            if layout is None:
                return None
            if layout.nbytes > context.arena.nbytes or len(context.calls) >= KEPT_SHAPES:
                context.calls, context.latest = {}, None
                if layout.nbytes > context.arena.nbytes:
                    context.arena = Arena(layout.nbytes)
            ticks = 0 if self.ticks is None else address_of(self.ticks)
            forms = [*zip(key[0], self._dtypes), *zip(layout.results, self._result_dtypes)]
            call = context.calls[key] = Call(self.payload, layout, forms, context.arena, self.image.address, ticks)
        context.latest = call
        return call

    def _finish(self, call: Call, arrays: tuple[Array, ...], status: int, deadline: float | None) -> bool:
        """Carry on after a pause, or raise a fault. False if the arrays are not as the call expects."""
        frame = call.frame
        try:
            while status == abi.PAUSED:
                if deadline is not None and time.monotonic() > deadline:
                    raise DeadlineError("the call ran past its deadline")
                status = self._entry(call.address, arrays)
            if status == abi.FAULT and frame[abi.FAILED] != abi.NOT_BYTES:
                raise self._fault(call, int(frame[abi.FAILED]), int(frame[abi.DETAIL]))
            return status == abi.DONE
        finally:
            frame[abi.RESUME] = frame[abi.FAILED] = 0

    def _fault(self, call: Call, number: int, detail: int) -> UnflowError:
        check, origin = self.payload["faults"][number - 1]
        if isinstance(check, str):
            error = InvalidArgumentError(check)
        else:
            check = check.map_sizes(lambda size: dims.substitute(size, call.layout.sizes))
            error = check.error(detail) if isinstance(check, CheckIndex) else check.error()
        return error.add_context(*(origin.trail() if origin else ()))


def _boxed(parts: Array) -> Array:
    strings = (ctypes.string_at(address, length) for address, length in parts.ravel().tolist())
    return np.fromiter(strings, object, parts.size).reshape(parts.shape)


load = Cluster
