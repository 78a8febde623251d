"""Failures as gRPC's status codes, and those as HTTP's."""

from unflow.core import errors

HTTP_STATUS = {
    "INVALID_ARGUMENT": 400,
    "FAILED_PRECONDITION": 400,
    "OUT_OF_RANGE": 400,
    "UNAUTHENTICATED": 401,
    "PERMISSION_DENIED": 403,
    "NOT_FOUND": 404,
    "ALREADY_EXISTS": 409,
    "ABORTED": 409,
    "RESOURCE_EXHAUSTED": 429,
    "CANCELLED": 499,
    "UNIMPLEMENTED": 501,
    "UNAVAILABLE": 503,
    "DEADLINE_EXCEEDED": 504,
}
_CODES = {
    errors.InvalidArgumentError: "INVALID_ARGUMENT",
    errors.InvalidModelError: "DATA_LOSS",
    errors.UnsupportedError: "UNIMPLEMENTED",
    errors.LimitError: "RESOURCE_EXHAUSTED",
    errors.DeadlineError: "DEADLINE_EXCEEDED",
    MemoryError: "RESOURCE_EXHAUSTED",
    TimeoutError: "DEADLINE_EXCEEDED",
}
_MAX_MESSAGE = 1024


class ServingError(errors.UnflowError):
    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


def as_serving_error(error: Exception) -> ServingError:
    """What a client may be told. Of a fault in unflow itself, that is only its kind."""
    if isinstance(error, ServingError):
        code, message = error.code, str(error)
    else:
        code = next((code for kind, code in _CODES.items() if isinstance(error, kind)), "INTERNAL")
        message = str(error) if isinstance(error, errors.UnflowError) else f"{code.lower()}: {type(error).__name__}"
    return ServingError(code, message[:_MAX_MESSAGE].encode(errors="replace").decode())
