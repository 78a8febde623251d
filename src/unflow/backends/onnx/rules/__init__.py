"""How ONNX spells each primitive and host kernel. Importing a module registers its rules."""

from unflow.backends.onnx.rules import (
    complex_numbers,
    control,
    detection,
    elementwise,
    layers,
    moves,
    random,
    reductions,
    searching,
    sparse,
    text,
    windows,
)

__all__ = [
    "complex_numbers",
    "control",
    "detection",
    "elementwise",
    "layers",
    "moves",
    "random",
    "reductions",
    "searching",
    "sparse",
    "text",
    "windows",
]
