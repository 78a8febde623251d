"""TensorFlow Serving's configuration files. A field that it does not have is an error, since it may be a typo."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from google.protobuf import text_format

from unflow.core.errors import InvalidArgumentError
from unflow.formats import schema
from unflow.formats.locate import is_inside
from unflow.formats.schema import Message
from unflow.serve.errors import ServingError

METRICS_PATH = "/monitoring/prometheus/metrics"


@dataclass(frozen=True)
class ModelConfig:
    name: str
    base_path: Path
    latest: int | None = 1  # how many of the highest versions to serve; None for all
    specific: frozenset[int] | None = None
    labels: Mapping[str, int] = field(default_factory=dict)
    version: int | None = None  # set if `base_path` is a model itself, not a folder of versions
    roots: tuple[Path, ...] = ()  # if any, the folders that its files must be in

    def allows(self, path: Path) -> bool:
        return not self.roots or any(is_inside(path, root) for root in self.roots)


@dataclass(frozen=True)
class Batching:
    max_batch_size: int = 1000
    batch_timeout_micros: int = 0
    max_enqueued_batches: int = 10
    num_batch_threads: int = os.cpu_count() or 1
    allowed_batch_sizes: tuple[int, ...] = ()


@dataclass(frozen=True)
class Tls:
    key: bytes
    certificate: bytes
    client_authority: bytes | None


def kind(name: str) -> Any:
    return schema.message(f"tensorflow.serving.{name}")


def read_text_message(name: str, path: Path) -> Message:
    try:
        return text_format.Parse(path.read_text("utf-8-sig"), kind(name)())
    except OSError as error:
        raise InvalidArgumentError(f"cannot read {path}: {error.strerror}") from None
    except (text_format.Error, ValueError, RecursionError) as error:
        # The parser quotes the line, which in an SSLConfig may be a private key.
        reason = str(error).partition(" : ")[0] if name == "SSLConfig" else str(error)[:300]
        raise InvalidArgumentError(f"{path} is not a {name} in text form: {reason}") from None


def model_configs(message: Message, roots: Sequence[Path] = ()) -> tuple[ModelConfig, ...]:
    """The models in a ModelServerConfig, which must lie inside `roots` if there are any."""
    if not message.HasField("model_config_list"):
        raise InvalidArgumentError("the config has no model_config_list")
    models: dict[str, ModelConfig] = {}
    for entry in message.model_config_list.config:
        if not entry.name or entry.name in models:
            raise InvalidArgumentError(f"each model needs a name of its own, and '{entry.name}' is not")
        if entry.model_platform not in ("", "tensorflow"):
            raise InvalidArgumentError(f"model {entry.name}: the platform must be 'tensorflow'")
        path = local_path(entry.base_path)
        if not path.is_absolute():
            raise InvalidArgumentError(f"model {entry.name}: the base_path '{entry.base_path}' must be absolute")
        policy = entry.model_version_policy
        models[entry.name] = model = ModelConfig(
            entry.name,
            path,
            None if policy.HasField("all") or policy.HasField("specific") else policy.latest.num_versions or 1,
            frozenset(policy.specific.versions) if policy.HasField("specific") else None,
            dict(entry.version_labels),
            roots=tuple(roots),
        )
        if not model.allows(path):
            raise ServingError("PERMISSION_DENIED", f"model {entry.name}: {path} is outside the model roots")
    return tuple(models.values())


def local_path(text: str) -> Path:
    text = text.removeprefix("file://")
    if "://" in text or "\0" in text:
        raise InvalidArgumentError(f"{text!r} is not a local path; to serve from a bucket, mount it or copy it")
    return Path(text)


def read_batching(path: Path) -> Batching:
    message = read_text_message("BatchingParameters", path)
    names = ("max_batch_size", "batch_timeout_micros", "max_enqueued_batches", "num_batch_threads")
    values = {name: getattr(message, name).value for name in names if message.HasField(name)}
    if message.enable_large_batch_splitting.value and message.HasField("max_execution_batch_size"):
        values["max_batch_size"] = message.max_execution_batch_size.value
    for name, value in values.items():
        if value < (name != "batch_timeout_micros"):
            raise InvalidArgumentError(f"{path}: {name} cannot be {value}")
    batching = Batching(**values, allowed_batch_sizes=tuple(message.allowed_batch_sizes))
    sizes = list(batching.allowed_batch_sizes)
    if sizes and (sizes != sorted(set(sizes)) or sizes[0] < 1 or sizes[-1] != batching.max_batch_size):
        raise InvalidArgumentError(f"{path}: allowed_batch_sizes must ascend and end at {batching.max_batch_size}")
    return batching


def read_metrics_path(path: Path) -> str | None:
    prometheus = read_text_message("MonitoringConfig", path).prometheus_config
    return (prometheus.path or METRICS_PATH) if prometheus.enable else None


def read_tls(path: Path) -> Tls:
    message = read_text_message("SSLConfig", path)
    if message.client_verify and not message.custom_ca:
        raise InvalidArgumentError(f"{path}: client_verify needs a custom_ca")
    authority = message.custom_ca.encode() if message.client_verify else None
    return Tls(message.server_key.encode(), message.server_cert.encode(), authority)
