"""The passes that every backend and every export gains from, in order."""

from __future__ import annotations

from collections.abc import Callable

from unflow.ir.nodes import Function

PORTABLE: list[tuple[str, Callable[[Function], Function]]] = []
