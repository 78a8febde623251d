"""Sizes and durations, written as Kubernetes writes them."""

import re

from unflow.core.errors import InvalidArgumentError

_NUMBER = r"(\d+(?:\.\d+)?)"
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}


def parse_size(text: str) -> int:
    """Bytes in `512Mi`, `2G`, `1.5GiB` or `1000`."""
    match = re.fullmatch(_NUMBER + r" ?(?:([kKMGT])(i?))?B?", text.strip())
    if not match:
        raise InvalidArgumentError(f"'{text}' is not a size such as 512Mi or 2G")
    number, prefix, binary = match.groups()
    power = "KMGT".index(prefix.upper()) + 1 if prefix else 0
    return int(float(number) * (1024 if binary else 1000) ** power)


def parse_duration(text: str) -> float:
    """Seconds in `90`, `500ms`, `1m30s` or `30d`."""
    text = text.strip()
    if re.fullmatch(_NUMBER, text):
        return float(text)
    part = _NUMBER + "(ms|s|m|h|d)"
    if not re.fullmatch(f"(?:{part})+", text):
        raise InvalidArgumentError(f"'{text}' is not a duration such as 30s, 5m or 7d")
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(part, text))


def format_size(size: float) -> str:
    for power, unit in ((4, "Ti"), (3, "Gi"), (2, "Mi"), (1, "Ki")):
        if abs(size) >= 1024**power:
            return f"{size / 1024**power:.1f} {unit}B"
    return f"{size:.0f} B"
