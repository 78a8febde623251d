"""Reads a small predict request in one step, if it differs from an earlier one only in its numbers."""

from typing import Any, NamedTuple

import numpy as np
import simdjson

from unflow.core.dtypes import FLOAT32, FLOAT64
from unflow.serve.execution import Runner, Tensors

_NUMERALS = b"0123456789+-.eE \t\r\n"
_KEPT = 64
_PARSER = simdjson.Parser()


class _Form(NamedTuple):
    runner: Runner
    signature: str | None
    key: str
    input: str
    shape: tuple[int, ...]


class Forms:
    """Those with one array of floats, by the text that is left without the numbers, which fixes the nesting."""

    def __init__(self) -> None:
        self._known: dict[bytes, _Form] = {}

    def learn(self, body: bytes, document: dict[str, Any], runner: Runner, feeds: Tensors) -> None:
        """From a request that has passed every check."""
        signature, key = document.get("signature_name"), "instances" if "instances" in document else "inputs"
        if len(feeds) != 1 or body.count(b'"') != (2 if signature is None else 6):  # no other key, and none twice
            return
        [(name, array)] = feeds.items()
        if array.dtype == FLOAT32 and array.size and type(document[key]) is list:
            if len(self._known) == _KEPT:
                self._known.clear()
            self._known[body.translate(None, _NUMERALS)] = _Form(runner, signature, key, name, array.shape)

    def read(self, body: bytes) -> tuple[Runner, Tensors, bool] | None:
        """The runner, the feeds, and whether they came as rows."""
        form = self._known.get(body.translate(None, _NUMERALS))
        if form is None:
            return None
        runner, signature, key, name, shape = form
        try:
            document: Any = _PARSER.parse(body)
            if signature is not None and document["signature_name"] != signature:
                return None
            numbers = np.ndarray(shape, FLOAT64, document[key].as_buffer(of_type="d"))
        except ValueError, TypeError, KeyError, RuntimeError:
            return None
        return runner, {name: numbers.astype(FLOAT32)}, key == "instances"
