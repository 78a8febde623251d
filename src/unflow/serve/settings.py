"""How a server is set up. The names are those of the flags of `unflow serve`, which documents them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from unflow.serve.config import Batching, ModelConfig, Tls
from unflow.serve.memory import Threshold

CRITICAL = 2_000_000_000  # the priority from which a model is never unloaded, as for Kubernetes' system pods


@dataclass(frozen=True)
class Settings:
    models: tuple[ModelConfig, ...] = ()
    wait_for_models: bool = True
    load_options: Mapping[str, Any] = field(default_factory=dict)  # for `unflow.load`
    model_config_file: Path | None = None
    model_config_file_poll_wait_seconds: float = 0
    file_system_poll_wait_seconds: float = 1
    max_num_load_retries: int = 5
    load_retry_interval_micros: int = 60_000_000
    allow_version_labels_for_unavailable_models: bool = False
    enable_model_warmup: bool = True
    num_request_iterations_for_warmup: int = 1
    enable_signature_method_name_check: bool = False
    enable_serialization_as_tensor_content: bool = False
    batching: Batching | None = None
    enable_per_model_batching_parameters: bool = False

    host: str = "127.0.0.1"
    port: int = 8500
    rest_api_port: int = 8501
    grpc_socket_path: str | None = None
    grpc_channel_arguments: tuple[tuple[str, int | str], ...] = ()
    rest_api_timeout_in_ms: int = 30_000
    rest_api_enable_cors_support: bool = False
    metrics_path: str | None = None
    workers: int = 1
    request_threads: int = 4

    token: bytes | None = field(default=None, repr=False)
    tls_cert: Path | None = None
    tls_key: Path | None = None
    tls_client_ca: Path | None = None
    grpc_tls: Tls | None = field(default=None, repr=False)
    enable_reload_rpc: bool = False
    model_root: tuple[Path, ...] = ()
    max_request_size: int = 100 * 2**20
    max_tensor_size: int = 2**31 - 1
    max_queued_requests: int = 1024

    load_on_demand: bool = False
    model_priority: Mapping[str, int] = field(default_factory=dict)
    memory_budget: int | None = None
    eviction_hard: Threshold | None = None
    eviction_soft: Threshold | None = None
    eviction_soft_grace_period: float = 90
    eviction_pressure_transition_period: float = 300
    eviction_minimum_reclaim: Threshold | None = None
    eviction_monitoring_period: float = 1

    shutdown_delay: float = 1
    shutdown_grace_period: float = 25
    shutdown_grace_period_by_priority: Mapping[int, float] = field(default_factory=dict)

    def priority(self, model: str) -> int:
        return self.model_priority.get(model, 0)

    def address(self, port: int) -> str:
        return f"[{self.host}]:{port}" if ":" in self.host else f"{self.host}:{port}"
