"""Versions and memory, in this process."""

import asyncio
import gc
import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf

from tests.serve.models import save, spec
from unflow.formats.tensors import from_array
from unflow.runtime import cache
from unflow.serve import logs, memory
from unflow.serve.config import Batching, ModelConfig, kind
from unflow.serve.errors import ServingError
from unflow.serve.execution import Runner
from unflow.serve.memory import Reading, Threshold
from unflow.serve.repository import Repository, Target
from unflow.serve.residency import Residency
from unflow.serve.settings import CRITICAL, Settings
from unflow.serve.storage import config_for
from unflow.serve.worker import shutdown_groups

MODEL = 10**6  # what each loaded version is taken to weigh


class Served:
    def __init__(self, loop, models, capacity=1000 * MODEL, **settings):
        self.run, self.capacity = loop.run, capacity
        self.repository = Repository(Residency(Settings(**settings), self.measure))
        self.run(self.repository.configure(models))

    def measure(self):
        return Reading(self.capacity, len(self.in_memory()) * MODEL)

    def in_memory(self):
        entries = list(self.repository.entries.values())
        return "".join(v.model for entry in entries for v in list(entry.versions.values()) if v.servable)

    def poll(self):
        async def poll():
            self.repository.poll()
            while self.repository._jobs:
                await asyncio.sleep(0.005)

        self.run(poll())

    def states(self, name="m"):
        return {int(status["version"]): status["state"] for status in self.repository.statuses(Target(name))}

    async def ask(self, name="m", version=None):
        async def handler(servable, feeds, deadline):
            return (await servable.runner("").run(feeds, deadline))["y"].item()

        return await self.repository.call(Target(name, version), handler, {"x": np.ones(1, np.float32)}, None, ("", ""))

    def answer(self, *target):
        try:
            return self.run(self.ask(*target))
        except ServingError as error:
            return error.code


@pytest.fixture
def serve():
    gc.freeze()  # as a worker does; or each load would take a collection over all of TensorFlow
    with asyncio.Runner() as loop:
        yield lambda *models, **settings: Served(loop, models, **settings)
    gc.unfreeze()


@pytest.fixture
def base(publish, tmp_path):
    return publish("times2", tmp_path / "m/1")


def test_policies(serve, publish, base):
    for number in (2, 10):
        publish("times3", base / str(number))
    model = ModelConfig("m", base, latest=2)
    served = serve(model)
    assert served.states() == {10: "AVAILABLE", 2: "AVAILABLE"}
    served.run(served.repository.configure([replace(model, latest=None, specific=frozenset({1, 2, 5}))]))
    served.poll()
    assert served.states() == {10: "END", 2: "AVAILABLE", 1: "AVAILABLE"}
    assert [served.answer("m", number) for number in (None, 1, 10)] == [3, 2, "NOT_FOUND"]


def test_a_missing_base_path_keeps_the_model_and_an_emptied_one_unloads_it(serve, base):
    served = serve(ModelConfig("m", base))
    shutil.rmtree(base)
    served.poll()
    assert served.answer() == 2
    base.mkdir()
    served.poll()
    assert (served.states(), served.answer()) == ({1: "END"}, "NOT_FOUND")


DAMAGE = {
    "empty": lambda folder: (shutil.rmtree(folder), folder.mkdir()),
    "no variables": lambda folder: shutil.rmtree(folder / "variables"),
    "no shard": lambda folder: os.remove(folder / "variables/variables.data-00000-of-00001"),
    "short shard": lambda folder: os.truncate(folder / "variables/variables.data-00000-of-00001", 2),
    "short graph": lambda folder: os.truncate(folder / "saved_model.pb", 1000),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_half_copied_version_leaves_the_old_one_serving_until_it_is_whole(serve, publish, saved, base, damage):
    served = serve(ModelConfig("m", base))
    publish("times3", base / "2")
    DAMAGE[damage](base / "2")
    served.poll()
    assert (served.states(), served.answer()) == ({2: "END", 1: "AVAILABLE"}, 2)
    assert served.repository.statuses(Target("m", 2))[0]["status"]["error_code"] != "OK"
    assert serve(ModelConfig("m", base)).answer() == serve(ModelConfig("m", base), load_on_demand=True).answer() == 2
    shutil.copytree(saved / "times3", base / "2", dirs_exist_ok=True)
    served.poll()
    assert (served.states(), served.answer()) == ({2: "AVAILABLE", 1: "END"}, 3)


def test_a_version_whose_vocabulary_has_not_arrived_is_not_served(serve, base, tmp_path):
    (tmp_path / "words.txt").write_text("0\n1\n")
    lines = tf.lookup.TextFileInitializer(str(tmp_path / "words.txt"), tf.int64, -2, tf.int64, -1)
    table = tf.lookup.StaticHashTable(lines, -1)
    save(base / "2", [table], serving_default=(lambda x: {"y": table.lookup(tf.cast(x, tf.int64))}, spec("x")))
    (base / "2/assets").rename(tmp_path / "assets")
    served = serve(ModelConfig("m", base))
    assert (served.states(), served.answer()) == ({2: "END", 1: "AVAILABLE"}, 2)
    (tmp_path / "assets").rename(base / "2/assets")
    served.poll()
    assert served.answer() == 1


def test_a_graph_file_is_served_with_metadata_made_from_its_tensors(serve, tmp_path):
    with tf.Graph().as_default() as graph:
        tf.add(tf.compat.v1.placeholder(tf.float32, [None], "x"), 4, "y")
    (tmp_path / "m.pb").write_bytes(graph.as_graph_def().SerializeToString())
    served = serve(config_for(tmp_path / "m.pb", None), load_options={"inputs": ["x"], "outputs": ["y"]})
    assert served.answer() == 5
    signatures = served.run(served.repository.signature_defs(served.repository.resolve(Target("m"))))
    x = signatures.signature_def["serving_default"].inputs["x"]
    assert (x.name, x.dtype, x.tensor_shape.dim[0].size) == ("x:0", 1, -1)


def test_an_unchanged_broken_version_is_tried_a_bounded_number_of_times(serve, base):
    (base / "2").mkdir()
    logs.recent.clear()
    served = serve(ModelConfig("m", base), max_num_load_retries=2, load_retry_interval_micros=0)
    for _ in range(5):
        served.poll()
    assert [event["event"] for event in logs.recent].count("LoadFailed") == 3


def test_a_version_whose_files_change_is_loaded_again_if_it_can_be(serve, saved, base):
    served = serve(ModelConfig("m", base))
    DAMAGE["short shard"](base / "1")
    served.poll()
    assert served.answer() == 2
    shutil.copytree(saved / "times3", base / "1", dirs_exist_ok=True)
    served.poll()
    assert (served.states(), served.answer()) == ({1: "AVAILABLE"}, 3)


def test_the_status_list_is_bounded(serve, base):
    served = serve(ModelConfig("m", base), load_on_demand=True)
    for number in range(1, 40):
        (base / str(number)).rename(base / str(number + 1))
        served.poll()
    assert list(served.states()) == list(range(40, 7, -1))


def test_labels_must_name_available_versions(serve, base):
    model = ModelConfig("m", base, labels={"stable": 1})
    for allow in (False, True):
        check = serve(model, allow_version_labels_for_unavailable_models=allow).repository.check_labels
        check([replace(model, labels={"stable": 1, "canary": 2 if allow else 1})])
        with pytest.raises(ServingError, match="not available"):
            check([replace(model, labels={"stable" if allow else "canary": 2})])


def test_links_out_of_the_roots_are_not_followed(serve, saved, base):
    (base / "2").symlink_to(saved / "times3")
    shutil.copytree(saved / "times3", base / "3", copy_function=os.symlink)
    assert serve(ModelConfig("m", base, roots=(base,))).answer() == 2


def write_warmup(version, *logs):
    (version / "assets.extra").mkdir()
    with tf.io.TFRecordWriter(str(version / "assets.extra/tf_serving_warmup_requests")) as writer:
        for log in logs:
            writer.write(kind("PredictionLog")(**log).SerializeToString())


WARMUP = {"predict_log": {"request": {"inputs": {"x": from_array(np.ones(1, np.float32))}}}}


def test_warmup_records_are_replayed(serve, publish, tmp_path):
    model = ModelConfig("m", publish("counter", tmp_path / "m/1"))
    write_warmup(tmp_path / "m/1", WARMUP, WARMUP)
    assert serve(model, num_request_iterations_for_warmup=3).answer() == 7
    assert serve(model, enable_model_warmup=False).answer() == 1


@pytest.mark.parametrize("records", [[{"predict_log": {}}], [{}], [WARMUP] * 1001], ids=["wrong", "empty", "many"])
def test_a_bad_warmup_fails_the_load(serve, base, records):
    write_warmup(base / "1", *records)
    assert (
        "warm-up failed" in serve(ModelConfig("m", base)).repository.statuses(Target("m"))[0]["status"]["error_message"]
    )


def test_a_model_with_state_is_neither_batched_nor_split_between_workers(serve, publish, tmp_path):
    model = ModelConfig("m", publish("counter", tmp_path / "m/1"))
    assert type(serve(model, batching=Batching()).repository.resolve(Target("m")).servable.runner("")) is Runner
    assert serve(model, workers=2).states() == {1: "END"}


def test_models_load_on_demand_and_make_way_by_priority_and_use(serve, base):
    models = [ModelConfig(name, base) for name in "abcde"]
    settings = {"load_on_demand": True, "eviction_hard": Threshold(1), "model_priority": {"a": 1}}
    served = serve(*models, capacity=3 * MODEL, **settings)
    assert served.in_memory() == ""
    for asked, kept in [("abc", "abc"), ("bd", "abd"), ("e", "ade"), ("c", "ace")]:
        assert ([served.answer(name) for name in asked], served.in_memory()) == ([2] * len(asked), kept)
    [status] = served.repository.statuses(Target("b"))
    assert (status["state"], "memory pressure" in status["status"]["error_message"]) == ("AVAILABLE", True)

    async def crowd():
        return await asyncio.gather(*(served.ask(name) for name in "abcde" * 4))

    assert (served.run(crowd()), len(served.in_memory())) == ([2] * 20, 3)


def test_pressure_spares_critical_models_and_state_and_refuses_low_priorities(serve, publish, base, tmp_path):
    models = [*(ModelConfig(name, base) for name in "abcd"), ModelConfig("s", publish("counter", tmp_path / "s/1"))]
    priorities = {"a": CRITICAL, "b": 1, "d": -1}
    served = serve(*models, eviction_hard=Threshold(MODEL), model_priority=priorities, eviction_monitoring_period=0)
    logs.recent.clear()
    for capacity, kept in [(6, "abcds"), (5, "abcs"), (4, "abs"), (2, "as")]:
        served.capacity = capacity * MODEL
        served.run(served.repository.residency.relieve())
        assert served.in_memory() == kept
    assert [event["event"] for event in logs.recent] == ["MemoryPressure", *["Evicted"] * 3, "EvictionFailed"]
    assert served.answer("b") == "UNAVAILABLE"
    served.capacity = 100 * MODEL
    assert served.repository.residency.status()["pressure"]
    assert [served.answer(name) for name in "bd"] == [2, "UNAVAILABLE"]


@pytest.mark.skipif(not memory.PROC.is_dir(), reason="needs /proc")
def test_an_unloaded_model_is_unmapped(serve, base, tmp_path, monkeypatch):
    monkeypatch.setenv("UNFLOW_CACHE_DIR", str(tmp_path / "cache"))
    served = serve(ModelConfig("m", base))
    assert served.answer() == 2
    assert memory.mapped_files(cache.directory())
    served.run(served.repository.configure([]))
    served.poll()
    assert not memory.mapped_files(cache.directory())


def test_shutdown_groups():
    settings = Settings(model_priority={"a": -5, "c": 99, "d": 100}, shutdown_grace_period_by_priority={100: 7, 0: 3})
    assert shutdown_groups(settings, list("abcd")) == [(["a", "b", "c"], 3), (["d"], 7)]
