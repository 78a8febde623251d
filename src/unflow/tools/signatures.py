"""Which signature a command means."""

from collections.abc import Collection

from unflow.core.errors import InvalidArgumentError
from unflow.core.names import DEFAULT_SIGNATURE


def choose_signature(names: Collection[str], wanted: str | None = None) -> str:
    if wanted is None and len(names) == 1:
        return next(iter(names))
    if (wanted or DEFAULT_SIGNATURE) not in names:
        problem = f"the model has no signature '{wanted}'" if wanted else "the model has no default signature"
        raise InvalidArgumentError(f"{problem}; choose one from: {', '.join(names) or 'none'}")
    return wanted or DEFAULT_SIGNATURE
