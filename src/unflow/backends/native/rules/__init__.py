"""How each primitive is computed natively. Importing this package registers them all."""

from unflow.backends.native.rules import control, movement, numeric, strings

__all__ = ["control", "movement", "numeric", "strings"]
