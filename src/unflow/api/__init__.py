"""`load`, `Model` and `Signature`. They look in the cache before they import the compiler."""

from unflow.api.model import Model, load
from unflow.api.signature import Signature

__all__ = ["Model", "Signature", "load"]
