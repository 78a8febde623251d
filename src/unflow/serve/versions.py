"""What is known of each model and its versions."""

import asyncio
import time
from dataclasses import dataclass, field
from typing import Any

from unflow.formats.schema import Message
from unflow.serve.config import ModelConfig
from unflow.serve.errors import ServingError
from unflow.serve.servable import Servable
from unflow.serve.storage import Files

_ENDED_KEPT = 32


@dataclass(eq=False)
class Version:
    """An AVAILABLE one without a servable is not in memory, and loads on its next request."""

    model: str
    number: int
    files: Files
    state: str = "LOADING"
    error: ServingError | None = None
    note: str = ""
    servable: Servable | None = None
    waking: asyncio.Task[None] | None = None
    requests: set[asyncio.Task[Any] | None] = field(default_factory=set)
    last_used: float = field(default_factory=time.monotonic)
    failures: int = 0
    retry_at: float = 0
    rejected: Files | None = None  # a change to its files that could not be loaded
    signature_defs: Message | None = None

    @property
    def is_waking(self) -> bool:
        return self.waking is not None and not self.waking.done()

    def status(self) -> dict[str, Any]:
        code, message = (self.error.code, str(self.error)) if self.error else ("OK", self.note)
        return {
            "version": str(self.number),
            "state": self.state,
            "status": {"error_code": code, "error_message": message},
        }


@dataclass(eq=False)
class Entry:
    config: ModelConfig
    versions: dict[int, Version] = field(default_factory=dict)
    latest: Version | None = None  # the highest available one
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    removed: bool = False
    settling: bool = False  # a version is still being written
    problem: str = ""  # why there are no versions to choose from

    def available(self) -> list[Version]:
        return [version for version in self.versions.values() if version.state == "AVAILABLE"]

    def update(self) -> None:
        """Call after any change of state."""
        self.latest = max(self.available(), key=lambda version: version.number, default=None)
        ended = [number for number, version in self.versions.items() if version.state == "END" and not version.error]
        for number in ended[:-_ENDED_KEPT]:
            del self.versions[number]

    def failure(self) -> ServingError:
        """Why no version is available."""
        failed = max(((v.number, v.error) for v in self.versions.values() if v.error), default=None)
        if failed is None:
            return ServingError("NOT_FOUND", f"model {self.config.name}: {self.problem or 'no version is ready'}")
        return ServingError(failed[1].code, f"model {self.config.name}, version {failed[0]}: {failed[1]}")

    def statuses(self) -> list[dict[str, Any]]:
        return [self.versions[number].status() for number in sorted(self.versions, reverse=True)]
