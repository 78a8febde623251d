"""Events, as one JSON object or one line of text each on standard error."""

import json
import logging
from collections import deque
from datetime import UTC, datetime
from typing import Any

from unflow.core.errors import UnflowError

_logger = logging.getLogger("unflow.serve")
recent: deque[dict[str, Any]] = deque(maxlen=100)


def event(name: str, message: str, level: int = logging.INFO, **facts: Any) -> None:
    recent.append({"time": _now(), "event": name, "message": message, **facts})
    _logger.log(level, message, extra={"facts": {"event": name, **facts}})


def warning(name: str, message: str, **facts: Any) -> None:
    event(name, message, logging.WARNING, **facts)


def if_unexpected(error: Exception) -> None:
    """Keep the traceback of a failure that neither a model nor a request explains."""
    if not isinstance(error, (UnflowError, TimeoutError)):
        _logger.error("internal error", exc_info=error)


def configure(form: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter() if form == "json" else logging.Formatter("%(asctime)s %(message)s", "%X"))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    _logger.setLevel(logging.INFO)


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": _now(),
            "level": record.levelname.lower(),
            "pid": record.process,
            "message": record.getMessage(),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line | getattr(record, "facts", {}))


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")
