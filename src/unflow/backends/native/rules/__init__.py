"""How each primitive is computed natively. Importing this package registers them all."""

from unflow.backends.native.rules import control, integers, movement, numeric, strings

__all__ = ["control", "integers", "movement", "numeric", "strings"]
