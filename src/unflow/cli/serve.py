"""`unflow serve`, with the flags of `tensorflow_model_server`."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from unflow.cli.options import comma_list
from unflow.cli.quantities import DURATION, SIZE, Parsed
from unflow.core.extras import require
from unflow.core.names import BACKENDS
from unflow.core.quantities import parse_duration
from unflow.runtime.machine import default_threads
from unflow.serve import config, logs, storage
from unflow.serve.memory import PROC, Threshold
from unflow.serve.settings import CRITICAL, Settings

_LIBRARIES = (
    *("uvicorn", "uvloop", "httptools", "orjson", "simdjson"),
    *("grpc", "grpc_health", "grpc_reflection", "prometheus_client"),
)
# TensorFlow Serving's flags that have nothing to change here.
_ACCEPTED = (
    *("tensorflow_inter_op_parallelism", "per_process_gpu_memory_fraction", "flush_filesystem_caches"),
    *("xla_cpu_compilation_enabled", "platform_config_file", "num_load_threads", "num_unload_threads"),
    "enable_grpc_healthcheck_service",
)


def _pairs(key: Callable[[str], Any], value: Callable[[str], Any]) -> Callable[[str], dict[Any, Any]]:
    def parse(text: str) -> dict[Any, Any]:
        pairs = [item.strip().partition("=") for item in text.split(",") if item.strip()]
        if not all(sign for _, sign, _ in pairs):
            raise ValueError(f"'{text}' is not a list of KEY=VALUE")
        return {key(left): value(right) for left, _, right in pairs}

    return parse


_GUARD_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_FILE = Parsed("file", lambda text: _GUARD_FILE(text) if text else None)  # TensorFlow Serving takes empty as unset
_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
_COUNT, _NATURAL, _PORT = click.IntRange(min=1), click.IntRange(min=0), click.IntRange(0, 65535)
_THRESHOLD = Parsed("size|percent", Threshold.parse)
_PRIORITIES = Parsed("name=n,...", _pairs(str, lambda text: CRITICAL if text == "critical" else int(text)))
_GRACE_PERIODS = Parsed("n=duration,...", _pairs(int, parse_duration))
_CHANNEL = Parsed("key=value,...", _pairs(str, lambda text: int(text) if text.removeprefix("-").isdecimal() else text))

# A flag's name, its type and its help. The defaults are those of `Settings`.
_FLAGS: list[tuple[str, Any, str]] = [
    ("model_name", str, "The name to serve the model under."),
    ("model_base_path", str, "A folder of numbered versions."),
    ("model_config_file", _FILE, "A ModelServerConfig in text form; it overrides the two flags above."),
    ("model_config_file_poll_wait_seconds", float, "How often to read the config again; 0 for never."),
    ("file_system_poll_wait_seconds", float, "How often to look for new versions; 0 for never."),
    ("max_num_load_retries", _NATURAL, "Further tries at a broken version whose files stay the same."),
    ("load_retry_interval_micros", int, "The wait between those tries."),
    ("allow_version_labels_for_unavailable_models", bool, "Let a reload add a label before its version is up."),
    ("enable_model_warmup", bool, "Replay each version's warm-up records."),
    ("num_request_iterations_for_warmup", _COUNT, "How often to replay each one."),
    ("enable_signature_method_name_check", bool, "Refuse a call that is not the signature's method."),
    ("enable_serialization_as_tensor_content", bool, "Answer gRPC calls with tensor_content, not typed fields."),
    ("enable_batching", bool, "Join requests into batches."),
    ("batching_parameters_file", _FILE, "BatchingParameters in text form."),
    ("enable_per_model_batching_parameters", bool, "Prefer a version's own batching_params.pbtxt."),
    ("host", str, "The address to listen on; 0.0.0.0 for all."),
    ("port", _PORT, "The gRPC port; 0 for none."),
    ("rest_api_port", _PORT, "The REST port; 0 for none, the default with --model_base_path or --model_config_file."),
    ("grpc_socket_path", str, "A Unix socket to serve gRPC on as well."),
    ("grpc_channel_arguments", _CHANNEL, "Options for the gRPC server."),
    ("rest_api_timeout_in_ms", _NATURAL, "The deadline of a REST request."),
    ("rest_api_enable_cors_support", bool, "Let pages from any origin call the REST API."),
    ("monitoring_config_file", _FILE, "A MonitoringConfig in text form, to move the metrics or turn them off."),
    ("workers", _COUNT, "Serving processes. They share the models' weights."),
    ("rest_api_num_threads", _NATURAL, "Calls that a worker runs at once; by default, as many as there are cores."),
    ("grpc_max_threads", _NATURAL, "The same; the larger of the two holds for both ports."),
    ("log_format", click.Choice(["json", "text"]), "By default text on a terminal, and JSON elsewhere."),
    ("token_file", _GUARD_FILE, "A file with the bearer token that requests must bring."),
    ("tls_cert", _GUARD_FILE, "A PEM certificate chain, for both ports."),
    ("tls_key", _GUARD_FILE, "Its PEM key."),
    ("tls_client_ca", _GUARD_FILE, "The authority that must have signed clients' certificates."),
    ("ssl_config_file", _FILE, "An SSLConfig in text form, for gRPC only."),
    ("enable_reload_rpc", bool, "Let clients replace the config, within --model_root."),
    ("max_request_size", SIZE, "The largest REST body, after inflating."),
    ("max_tensor_size", SIZE, "The most that the inputs of a request may expand to."),
    ("max_queued_requests", _NATURAL, "How many may wait in a worker before the next is refused."),
    ("load_on_demand", bool, "Load each model on its first request."),
    ("model_priority", _PRIORITIES, "Low priorities are unloaded and drained first; 'critical' is never unloaded."),
    ("memory_budget", SIZE, "A limit on the server's own memory, besides the cgroup's."),
    ("eviction_hard", _THRESHOLD, "Unload idle models at once when less is available; by default 100Mi."),
    ("eviction_soft", _THRESHOLD, "Unload them when less is available for the grace period."),
    ("eviction_soft_grace_period", DURATION, "That period."),
    ("eviction_pressure_transition_period", DURATION, "How long pressure lasts after the last crossing."),
    ("eviction_minimum_reclaim", _THRESHOLD, "How much to free beyond a threshold."),
    ("eviction_monitoring_period", DURATION, "How often to measure."),
    ("shutdown_delay", DURATION, "How long to keep accepting after SIGTERM."),
    ("shutdown_grace_period", DURATION, "The whole time from SIGTERM to the end of the drain."),
    ("shutdown_grace_period_by_priority", _GRACE_PERIODS, "The drain of each group of priorities, lowest first."),
]


def _flags(function: Callable[..., Any]) -> Callable[..., Any]:
    for name in _ACCEPTED:
        function = click.option(f"--{name}", is_flag=False, flag_value="", hidden=True, expose_value=False)(function)
    for name, kind, summary in reversed(_FLAGS):
        default = getattr(Settings, name, None)
        shown = f" [default: {default}]" if default and "default" not in summary else ""
        boolean: dict[str, Any] = {"is_flag": False, "flag_value": True, "metavar": "[=BOOL]"} if kind is bool else {}
        function = click.option(f"--{name}", type=kind, default=None, help=summary + shown, **boolean)(function)
    return function


class _Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """As in TensorFlow Serving, a bare boolean is true and takes no value from the next word."""
        booleans = {name for name, kind, _ in _FLAGS if kind is bool}
        booleans |= {"flush_filesystem_caches", "xla_cpu_compilation_enabled", "enable_grpc_healthcheck_service"}
        words = []
        for word in args:
            if word.startswith("--") and len(word) > 2:
                name, sign, value = word[2:].partition("=")
                name = name.replace("-", "_")
                word = f"--{name}=true" if name in booleans and not sign else f"--{name}{sign}{value}"
            words.append(word)
        return super().parse_args(ctx, words)


@click.command(cls=_Command, context_settings={"ignore_unknown_options": True})
@click.argument("words", metavar="[MODEL]", nargs=-1)
@_flags
@click.option("--model_root", multiple=True, type=_FOLDER, help="A folder that a reload by RPC may name models in.")
@click.option("--tags", "--saved_model_tags", metavar="A,B", callback=comma_list, help="The meta graph's tags.")
@click.option("--inputs", metavar="A,B", callback=comma_list, help="Tensors to feed, in place of a signature.")
@click.option("--outputs", metavar="A,B", callback=comma_list, help="Tensors to fetch, in place of a signature.")
@click.option("--backend", type=click.Choice(BACKENDS), default="native", show_default=True, help="What computes.")
@click.option("--device", metavar="NAME", default="cpu", show_default=True, help="Where the backend computes.")
@click.option(
    *("--threads", "--tensorflow_intra_op_parallelism", "--tensorflow_session_parallelism"),
    type=_NATURAL,
    help="Threads for one call; by default, the cores divided by the workers.",
)
@click.version_option(package_name="unflow")
def command(words: tuple[str, ...], **flags: Any) -> None:
    """Serve models over REST and gRPC, in place of TensorFlow Serving.

    MODEL is a SavedModel, a folder of numbered versions, or a graph file. Without it or the flags that name models,
    the model is $MODEL_BASE_PATH/$MODEL_NAME.
    """
    from importlib.util import find_spec

    from unflow.serve.supervisor import serve

    for library in _LIBRARIES:
        if find_spec(library) is None:
            require(library, "serve")
    given = {name: value for name, value in flags.items() if value not in (None, ())}
    logs.configure(given.pop("log_format", "text" if sys.stderr.isatty() else "json"))
    serve(_settings(_model_argument(words), given))


def _model_argument(words: tuple[str, ...]) -> str | None:
    from difflib import get_close_matches

    guards = [name for name, _, _ in _FLAGS if name.startswith(("token", "tls", "ssl"))]
    for name in (word.lstrip("-").partition("=")[0] for word in words if word.startswith("-")):
        # Carrying on without a guard that was asked for would leave the server open.
        if name.startswith(("token", "tls", "ssl", "auth", "bearer")) or get_close_matches(name, guards, cutoff=0.8):
            raise click.UsageError(f"no such flag: --{name}; there are --{', --'.join(guards)}")
        logs.warning("FlagIgnored", f"ignoring the unknown flag --{name}")
    paths = [word for word in words if not word.startswith("-")]
    if len(paths) > 1:
        raise click.UsageError(f"one MODEL at most, not {' '.join(paths)}; for several, use --model_config_file")
    return paths[0] if paths else None


def _settings(model: str | None, given: dict[str, Any]) -> Settings:
    """Takes the flags that need reading or combining out of `given`; the rest are settings as they stand."""
    _choose_models(model, given)
    cores = default_threads()
    options = {name: given.pop(name, None) or None for name in ("tags", "inputs", "outputs", "backend", "device")}
    options["threads"] = given.pop("threads", 0) or max(cores // given.get("workers", 1), 1)
    threads = max(given.pop("rest_api_num_threads", 0), given.pop("grpc_max_threads", 0)) or max(cores, 2)
    batching_file, monitoring_file = (
        given.pop("batching_parameters_file", None),
        given.pop("monitoring_config_file", None),
    )
    if given.pop("enable_batching", False):
        given["batching"] = config.read_batching(batching_file) if batching_file else config.Batching()
    elif batching_file:
        raise click.UsageError("--batching_parameters_file needs --enable_batching")
    given["metrics_path"] = config.read_metrics_path(monitoring_file) if monitoring_file else config.METRICS_PATH
    given["grpc_channel_arguments"] = tuple(given.get("grpc_channel_arguments", {}).items())
    _choose_guards(given)
    if given.get("host") == "":
        raise click.UsageError("--host cannot be empty")
    settings = Settings(load_options=options, request_threads=threads, **given)
    if settings.port == settings.rest_api_port and (settings.port or not settings.grpc_socket_path):
        raise click.UsageError("--port and --rest_api_port must differ")
    if settings.memory_budget and not PROC.is_dir():
        raise click.UsageError("--memory_budget needs Linux")
    return settings


def _choose_models(model: str | None, given: dict[str, Any]) -> None:
    name, base_path = given.pop("model_name", None), given.pop("model_base_path", None)
    if model and (base_path or "model_config_file" in given):
        raise click.UsageError(f"'{model}' would be MODEL, but the flags name models too")
    if "model_config_file" in given:
        message = config.read_text_message("ModelServerConfig", given["model_config_file"])
        given["models"] = config.model_configs(message)
    elif model:
        given.update(models=(storage.config_for(config.local_path(model), name),), wait_for_models=False)
    elif base_path:
        given["models"] = (config.ModelConfig(name or "default", config.local_path(base_path).absolute()),)
    elif "MODEL_NAME" in os.environ or "MODEL_BASE_PATH" in os.environ:
        folder = os.environ.get("MODEL_NAME", "model")
        path = config.local_path(os.environ.get("MODEL_BASE_PATH", "/models")).absolute() / folder
        given["models"] = (config.ModelConfig(name or folder, path),)
    else:
        raise click.UsageError("give MODEL, --model_base_path or --model_config_file")
    if base_path or "model_config_file" in given:
        given.setdefault("rest_api_port", 0)


def _choose_guards(given: dict[str, Any]) -> None:
    if token_file := given.pop("token_file", None):
        given["token"] = token_file.read_text("utf-8-sig", "replace").strip().encode()
        if not given["token"] or not given["token"].isascii() or len(given["token"].split()) > 1:
            raise click.UsageError(f"{token_file} must hold one token, in ASCII")
    certificate, key, authority = (given.get(name) for name in ("tls_cert", "tls_key", "tls_client_ca"))
    if certificate and key:
        given["grpc_tls"] = config.Tls(key.read_bytes(), certificate.read_bytes(), authority and authority.read_bytes())
    elif certificate or key or authority:
        raise click.UsageError("TLS needs both --tls_cert and --tls_key")
    if ssl_file := given.pop("ssl_config_file", None):
        given["grpc_tls"] = config.read_tls(ssl_file)
    if given.get("enable_reload_rpc") and "model_root" not in given:
        raise click.UsageError("--enable_reload_rpc needs --model_root, the folder that clients may load models from")
