"""Every failure that a model or an input can cause."""

from typing import Self


class UnflowError(Exception):
    """A message, followed by lines that say where in the model it arose."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.message = message
        self.context: list[str] = []

    def add_context(self, *lines: str) -> Self:
        self.context.extend(lines)
        return self

    def __str__(self) -> str:
        return "\n  ".join([self.message, *self.context])


class InvalidModelError(UnflowError):
    """The model's files are missing, damaged or contradict themselves."""


class InvalidArgumentError(UnflowError):
    """An input or an option is wrong, or an op rejects its operands as TensorFlow's would."""


class UnsupportedError(UnflowError):
    """The model is valid, but unflow cannot compute it as TensorFlow does, or may not."""


class LimitError(UnflowError):
    """A stated limit of size or nesting is exceeded, or memory has run out."""


class DeadlineError(UnflowError):
    """A call ran past its deadline."""
