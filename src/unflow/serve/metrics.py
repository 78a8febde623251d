"""Metrics under TensorFlow Serving's names. Recording is a few additions, and several workers' figures add up."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import accumulate
from typing import Any

from prometheus_client import Metric, generate_latest

type Snapshot = dict[str, list[tuple[Sequence[str], list[float]]]]

_SERVING = ":tensorflow:serving:"
_MICROSECONDS = [10 * 1.8**k for k in range(33)]
_FAMILIES: list[Family] = []


class Family:
    """A counter, a gauge or a histogram. Each series is a list: the buckets, if any, and then the sum."""

    def __init__(self, name: str, kind: str, labels: str, summary: str, bounds: Sequence[float] = ()) -> None:
        self.name, self.kind, self.labels, self.summary, self.bounds = name, kind, labels.split(), summary, bounds
        width = len(bounds) + 2 if bounds else 1
        self.series: defaultdict[tuple[str, ...], list[float]] = defaultdict(lambda: [0] * width)
        _FAMILIES.append(self)

    def add(self, labels: tuple[str, ...], amount: float = 1) -> None:
        self.series[labels][0] += amount

    def set(self, labels: tuple[str, ...], value: float) -> None:
        self.series[labels][0] = value

    def observe(self, labels: tuple[str, ...], value: float) -> None:
        series = self.series[labels]
        series[bisect_left(self.bounds, value)] += 1
        series[-1] += value


def _counter(name: str, labels: str, summary: str) -> Family:
    # prometheus-client would add `_total` to a counter's name, which dashboards for TensorFlow Serving lack.
    return Family(name, "counter" if name.endswith("_total") else "unknown", labels, summary)


def _latency(name: str, labels: str, summary: str) -> Family:
    return Family(_SERVING + name, "histogram", labels, f"{summary}, in microseconds.", _MICROSECONDS)


requests = _counter(_SERVING + "request_count", "model_name status", "Requests.")
request_latency = _latency("request_latency", "model_name API entrypoint", "Time for a successful request")
runtime_latency = _latency("runtime_latency", "model_name API runtime", "Time in the model")
queuing_latency = _latency("batching_session:queuing_latency", "", "Time spent waiting for a batch")
warmup_latency = _latency("model_warmup_latency", "model_path status", "Time for a warm-up")
example_counts = Family(
    _SERVING + "request_example_counts", "histogram", "model", "Examples in a request.", [2**k for k in range(15)]
)
examples = _counter(_SERVING + "request_example_count_total", "model", "Examples.")
load_attempts = _counter(":tensorflow:cc:saved_model:load_attempt_count", "model_path status", "Loads.")
load_latency = _counter(":tensorflow:cc:saved_model:load_latency", "model_path", "Time for loads, in microseconds.")
evictions = _counter("unflow_evictions_total", "model_name threshold", "Versions unloaded for want of memory.")
pressure = Family("unflow_memory_pressure", "gauge", "", "1 while memory is short.")
available = Family("unflow_memory_available_bytes", "gauge", "", "The capacity less the working set.")
working_set = Family("unflow_memory_working_set_bytes", "gauge", "", "Memory in use.")
resident = Family("unflow_resident_versions", "gauge", "", "Versions in memory, in the worker that answers.")


@cache
def rest_predict_recorder(model: str) -> Callable[[float, float], None]:
    """What records a successful request, given its seconds in all and in the model."""
    count = requests.series[model, "OK"]
    whole, inner = request_latency.series[model, "predict", "REST"], runtime_latency.series[model, "Predict", "TF1"]

    def record(seconds: float, in_model: float) -> None:
        count[0] += 1
        whole[bisect_left(_MICROSECONDS, seconds := seconds * 1e6)] += 1
        inner[bisect_left(_MICROSECONDS, in_model := in_model * 1e6)] += 1
        whole[-1] += seconds
        inner[-1] += in_model

    return record


def snapshot() -> Snapshot:
    """Everything but the gauges, which do not add up."""
    return {family.name: list(family.series.items()) for family in _FAMILIES if family.kind != "gauge"}


def exposition(snapshots: Iterable[Snapshot]) -> bytes:
    return generate_latest(_Sum(list(snapshots)))


class _Sum:
    def __init__(self, snapshots: list[Snapshot]) -> None:
        self.snapshots = snapshots

    def collect(self) -> Iterator[Metric]:
        for family in _FAMILIES:
            totals: dict[tuple[str, ...], Any] = dict(family.series) if family.kind == "gauge" else {}
            for labels, values in (series for part in self.snapshots for series in part.get(family.name, [])):
                totals[tuple(labels)] = [a + b for a, b in zip(values, totals.get(tuple(labels), [0] * len(values)))]
            metric = Metric(family.name.removesuffix("_total"), family.summary, family.kind)
            for labels, (*buckets, total) in totals.items():
                named = dict(zip(family.labels, labels))
                for bound, count in zip([*map("{:g}".format, family.bounds), "+Inf"], accumulate(buckets)):
                    metric.add_sample(f"{family.name}_bucket", named | {"le": bound}, count)
                if buckets:
                    metric.add_sample(f"{family.name}_count", named, sum(buckets))
                metric.add_sample(family.name + "_sum" * bool(buckets), named, total)
            yield metric
