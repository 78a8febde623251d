from pathlib import Path

import pytest
from click.testing import CliRunner

from tests.serve.harness import config_text
from unflow.cli import cli
from unflow.core.errors import UnflowError
from unflow.serve import config, logs, supervisor
from unflow.serve.config import Batching, ModelConfig


@pytest.fixture
def file(tmp_path):
    def write(text):
        (tmp_path / "file").write_text(text)
        return tmp_path / "file"

    return write


@pytest.fixture
def settings_of(monkeypatch):
    """The settings that the flags make, or the command's result if it refuses them."""
    made = []
    monkeypatch.setattr(supervisor, "serve", made.append)
    monkeypatch.setattr(logs, "configure", lambda form: None)

    def run(*arguments, **environment):
        result = CliRunner().invoke(cli, ["serve", *map(str, arguments)], env=environment, catch_exceptions=False)
        return result if result.exit_code else made.pop()

    return run


def models_in(path, roots=()):
    return config.model_configs(config.read_text_message("ModelServerConfig", path), roots)


def test_a_config_file_as_people_write_it(file):
    text = """\ufeff# comment\r
    model_config_list: { config: [
      {name: 'a', base_path: 'file:///a', model_type: TENSORFLOW, model_version_policy: {latest: {num_versions: 2}}},
      {name: "b" base_path: "/b/" model_version_policy {specific {versions: 1 versions: 3}}
       version_labels {key: "x" value: 3} logging_config {sampling_config {sampling_rate: 0.5}}}]}"""
    assert models_in(file(text)) == (
        ModelConfig("a", Path("/a"), latest=2),
        ModelConfig("b", Path("/b"), None, frozenset({1, 3}), {"x": 3}),
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no model_config_list"),
        (config_text(a="relative"), "absolute"),
        (config_text(a="gs://bucket/a"), "not a local path"),
        (config_text(a=("/a", "model_versions_policy {}")), "no field named"),
        (config_text(a="/a")[:-2], "Expected"),
        (config_text(a="/a", b="/b").replace('"b"', '"a"'), "name of its own"),
        (config_text(a="/a").replace('"tensorflow"', '"other"'), "platform"),
    ],
)
def test_wrong_config_files(file, text, message):
    with pytest.raises(UnflowError, match=message):
        models_in(file(text))


def test_paths_must_be_inside_the_roots(file, tmp_path):
    root = tmp_path / "root"
    root.mkdir()
    (root / "link").symlink_to(tmp_path)
    assert models_in(file(config_text(a=root / "a")), [root])
    for path in (root / "../a", root / "link/a", f"{root}2"):
        with pytest.raises(UnflowError, match="outside"):
            models_in(file(config_text(a=path)), [root])


def test_batching_parameters(file):
    text = "max_batch_size {value: 8} batch_timeout_micros {value: 0} num_batch_threads {value: 3} "
    assert config.read_batching(file(text + "allowed_batch_sizes: [2, 8]")) == Batching(8, 0, 10, 3, (2, 8))
    split = "enable_large_batch_splitting {value: true} max_execution_batch_size {value: 4} allowed_batch_sizes: 4"
    assert config.read_batching(file(text + split)).max_batch_size == 4
    for wrong in ("allowed_batch_sizes: [2, 4]", "allowed_batch_sizes: [4, 2, 8]", "max_enqueued_batches {value: 0}"):
        with pytest.raises(UnflowError):
            config.read_batching(file(text + wrong))


def test_a_broken_ssl_config_does_not_show_its_key(file):
    with pytest.raises(UnflowError) as raised:
        config.read_tls(file('server_key: "SECRET" oops'))
    assert "SECRET" not in str(raised.value)


def test_a_model_alone_is_served_on_loopback_with_nothing_opened_up(settings_of, publish, saved, tmp_path):
    settings = settings_of(saved / "times2")
    assert settings.models == (ModelConfig("times2", saved / "times2", version=1),)
    assert (settings.host, settings.port, settings.rest_api_port) == ("127.0.0.1", 8500, 8501)
    assert not (settings.enable_reload_rpc or settings.rest_api_enable_cors_support or settings.batching)
    base = publish("times2", tmp_path / "m/5")
    assert settings_of(base).models == (ModelConfig("m", base),)
    assert settings_of(base / "5").models == (ModelConfig("m", base / "5", version=5),)


def test_tensorflow_servings_flags_and_variables(settings_of, file):
    monitoring = file('prometheus_config { enable: true path: "/metrics" }')
    settings = settings_of(
        *("--model_base_path=/m", "--enable_batching", "--enable_model_warmup=false", "--batching_parameters_file="),
        *(
            "--tensorflow_intra_op_parallelism=3",
            "--tensorflow_inter_op_parallelism",
            2,
            "--saved_model_tags=serve,gpu",
        ),
        *("--flush_filesystem_caches", "--per_process_gpu_memory_fraction=0.5", "--brand_new_flag=1"),
        *("--grpc_channel_arguments=grpc.a=1,grpc.b=c", "--file_system_poll_wait_seconds=0"),
        f"--monitoring_config_file={monitoring}",
    )
    assert settings.models == (ModelConfig("default", Path("/m")),)
    assert (settings.rest_api_port, settings.batching, settings.enable_model_warmup) == (0, Batching(), False)
    assert (settings.load_options["threads"], settings.load_options["tags"]) == (3, ["serve", "gpu"])
    assert settings.grpc_channel_arguments == (("grpc.a", 1), ("grpc.b", "c"))
    assert (settings.metrics_path, settings.file_system_poll_wait_seconds) == ("/metrics", 0)
    assert "brand_new_flag" in logs.recent[-1]["message"]
    assert settings_of(MODEL_NAME="x").models == (ModelConfig("x", Path("/models/x")),)
    overriding = f"--model_config_file={file(config_text(a='/a'))}"
    assert [model.name for model in settings_of("--model_base_path=/m", overriding, MODEL_NAME="x").models] == ["a"]


@pytest.mark.parametrize(
    "flag",
    [
        *(
            "--enable_reload_rpc",
            "--token=secret",
            "--tokn_file=x",
            "--token_file=",
            "--tls_cert=FILE",
            "--token_file=FILE",
        ),
        *("--host=", "--eviction_hard=lots", "--model_priority=a", "--rest_api_port=8500", "--enable_batching=maybe"),
    ],
)
def test_wrong_flags(settings_of, file, flag):
    assert settings_of("--model_base_path=/m", flag.replace("FILE", str(file("")))).exit_code == 2
