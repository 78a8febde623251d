"""Optional dependencies, imported on first use."""

import importlib
from types import ModuleType

from unflow.core.errors import UnsupportedError


def require(module: str, extra: str) -> ModuleType:
    """Import `module`, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise UnsupportedError(
            f"this needs {error.name or module}, which comes with the extra '{extra}': pip install 'unflow[{extra}]'"
        ).add_context(f"from a checkout: pip install '.[{extra}]'") from error
