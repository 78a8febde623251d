"""Writes a SavedModel with 8-bit or 16-bit weights, and measures what that costs in accuracy."""

import bisect
import os
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from unflow.api import Model, load
from unflow.core import dtypes
from unflow.core.errors import InvalidArgumentError, UnflowError
from unflow.core.quantities import format_size
from unflow.core.specs import TensorSpec
from unflow.ir.nodes import Function
from unflow.tools import calibration as measuring
from unflow.tools.calibration import Data, Deviation, Feeds, Outputs
from unflow.tools.editing import edit
from unflow.tools.opened import Entry, OpenedModel, bytes_of, writing
from unflow.tools.signatures import choose_signature
from unflow.transforms import quantizing
from unflow.transforms.quantizing import MODES, Layer, Range
from unflow.transforms.raising import digest

RUINED = 0.25
MADE_UP_SAMPLES = 16
RANKING_SAMPLES = 8
LEAST_RANGE = 1e-6
SWITCHES = "unflow:switches"


@dataclass(frozen=True)
class QuantizeReport:
    mode: str
    layers: dict[str, tuple[int, int]]  # by kind: how many are quantized, and how many there are
    kept_float: tuple[str, ...]  # the nodes that `max_error` kept
    bytes: tuple[int, int]  # before and after
    seconds: tuple[float, float] | None  # of a call on one sample
    outputs: dict[str, Deviation]
    samples: int  # how many the errors were measured on
    made_up: bool  # whether those were random, for want of data

    @property
    def error(self) -> float | None:
        """That of the worst output."""
        return max((deviation.error for deviation in self.outputs.values()), default=None)

    def __str__(self) -> str:
        before, after = self.bytes
        rows = [
            ("mode", self.mode),
            *((kind, f"{done} of {total} quantized") for kind, (done, total) in self.layers.items()),
        ]
        rows += [("kept in float", ", ".join(self.kept_float))] if self.kept_float else []
        rows.append(("size", f"{format_size(before)} -> {format_size(after)} ({before / after:.2f} times smaller)"))
        if self.seconds:
            rows.append(("latency", " -> ".join(f"{seconds * 1000:,.3f} ms" for seconds in self.seconds)))
        for key, (error, same_top) in self.outputs.items():
            agreement = "" if same_top is None else f", the same top score in {same_top:.1%} of rows"
            rows.append((f"error of {key}", f"{error:.3g}{agreement}"))
        source = "random inputs" if self.made_up else "samples kept out of the calibration"
        rows.append(("measured on", f"{self.samples} {source}" if self.samples else "nothing"))
        width = max(len(label) for label, _ in rows)
        return "\n".join(f"{label:<{width}}  {text}" for label, text in rows)


def quantize(
    model: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    mode: str | None = None,
    calibration: Data | None = None,
    percentile: float | None = None,
    samples: int = 512,
    exclude: Iterable[str] | str = (),
    max_error: float | None = None,
    force: bool = False,
    signature: str | None = None,
    **options: Any,
) -> QuantizeReport:
    """Write a quantized copy of a model, unless its answers would be far off.

    `mode` is "weights", "dynamic", "static" or "float16"; by default static with `calibration`, and else dynamic.
    `calibration` is data files or feeds, of which the first `samples` rows are used. Static ranges hold all values, or
    those within a `percentile`. `exclude` names kinds of layer, ops, or patterns of node names. `max_error` keeps the
    most sensitive layers in float until the error is at most that. `force` writes the model whatever its error. The
    other options are those of `load`.
    """
    mode = mode or ("dynamic" if calibration is None else "static")
    _check_arguments(mode, calibration, percentile, max_error)
    draft = edit(model, **{key: options[key] for key in ("tags", "inputs", "outputs") if key in options})
    with writing(draft, out) as folder, load(model, **options) as original:
        job = _Job(
            OpenedModel(draft.freeze()), original, choose_signature(original.signatures, signature), mode, options
        )
        job.choose_layers([exclude] if isinstance(exclude, str) else list(exclude))
        if calibration is None:
            job.make_up_samples(required=not force or max_error is not None)
        else:
            job.tuning, job.judging = measuring.hold_out(measuring.read_samples(job.signature, calibration, samples))
        if mode == "static":
            job.calibrate(percentile)
        report = job.write(folder, [])
        if max_error is not None and (report.error or 0) > max_error:
            report = job.write_within(folder, max_error)
        if max_error is None and not force and (report.error or 0) > RUINED:
            raise UnflowError(f"quantizing ruins this model: its error is {report.error:.3g}").add_context(
                *str(report).splitlines(),
                "nothing was written; try --max-error, --exclude or another --mode, or --force",
            )
        return report


def _check_arguments(mode: str, calibration: object, percentile: float | None, max_error: float | None) -> None:
    if mode not in MODES:
        raise InvalidArgumentError(f"there is no mode '{mode}'; choose from {', '.join(MODES)}")
    if mode == "static" and calibration is None:
        raise InvalidArgumentError("static quantization needs calibration data")
    if percentile is not None and (mode != "static" or not 50 < percentile <= 100):
        raise InvalidArgumentError("a percentile is above 50 and at most 100, and applies only to static quantization")
    if max_error is not None and not max_error > 0:
        raise InvalidArgumentError(f"the largest error must be positive, not {max_error}")


class _Job:
    def __init__(self, opened: OpenedModel, original: Model, name: str, mode: str, options: dict[str, Any]) -> None:
        self.opened, self.original, self.name, self.mode = opened, original, name, mode
        self.engine = {key: options[key] for key in ("backend", "threads", "device") if key in options}
        self.signature = original.signatures[name]
        self.entry = opened.entry(name)
        self.found = quantizing.find_layers(self.entry.function)
        self.layers: list[Layer] = []
        self.ranges: dict[Layer, Range] = {}
        self.tuning: list[Feeds] = []
        self.judging: list[Feeds] = []
        self.made_up = False

    def choose_layers(self, exclude: Sequence[str]) -> None:
        def matches(layer: Layer, pattern: str) -> bool:
            by_name = fnmatchcase(f"/{layer.name}/", f"*/{pattern}/*")
            return by_name or pattern in (layer.kind, layer.op)

        for pattern in exclude:
            if not any(matches(layer, pattern) for layer in self.found):
                known = ", ".join(f"{layer.name} ({layer.op}, {layer.kind})" for layer in self.found[:5]) or "none"
                raise InvalidArgumentError(f"'{pattern}' matches no layer with weights; the first layers are {known}")
        wanted = (layer for layer in self.found if not any(matches(layer, pattern) for pattern in exclude))
        self.layers = [layer for layer in wanted if layer.is_worth(self.mode)]

    def make_up_samples(self, required: bool) -> None:
        from unflow.tools.samples import random_feeds

        self.made_up = True
        try:
            made: list[Feeds] = [random_feeds(self.signature, seed=seed) for seed in range(MADE_UP_SAMPLES)]
            self.tuning, self.judging = made[::2], made[1::2]
            self.wanted  # noqa: B018
        except UnflowError as error:
            self.tuning = self.judging = []
            if required:
                raise error.add_context(
                    "the model does not take random inputs, so the error cannot be measured; give --calibration data"
                ) from None

    @cached_property
    def wanted(self) -> list[Outputs]:
        return self._answers(self.original, self.judging)

    def calibrate(self, percentile: float | None) -> None:
        rounded = [layer for layer in self.layers if layer.rounds_input]
        taps = {x: str(number) for number, x in enumerate(dict.fromkeys(layer.node.inputs[0] for layer in rounded))}
        if not taps:
            return
        function, spec = self.entry
        results = (*function.results[: self.entry.input_count], *taps)
        outputs = {key: TensorSpec(dtypes.FLOAT32, None, f"tap{key}:0") for key in taps.values()}
        tapped = Entry(Function((), frozenset(), function.nodes, results), spec._replace(outputs=outputs))
        ranges = self._with_model(tapped, lambda model: measuring.find_ranges(model, self.tuning, percentile))
        for layer in rounded:
            low, high = ranges[taps[layer.node.inputs[0]]]
            self.ranges[layer] = (low, high) if high - low >= LEAST_RANGE else (0.0, 1.0)

    def write(self, folder: Path, kept: Sequence[Layer]) -> QuantizeReport:
        layers = [layer for layer in self.layers if layer not in kept]
        self.opened.write(folder, {name: self._quantized(name, layers) for name in self.opened.signatures})
        outputs, seconds = {}, None
        with load(folder, **self.engine) as model:
            if self.judging:
                outputs = measuring.deviations(self.wanted, self._answers(model, self.judging))
                before, after = (
                    measuring.latency(m.signatures[self.name], self.judging[0]) for m in (self.original, model)
                )
                seconds = before, after
        done, total = (Counter(layer.kind for layer in some) for some in (layers, self.found))
        return QuantizeReport(
            self.mode,
            {kind: (done[kind], total[kind]) for kind in quantizing.KINDS if total[kind]},
            tuple(layer.name for layer in kept),
            (bytes_of(self.original.path), bytes_of(folder)),
            seconds,
            outputs,
            len(self.judging),
            self.made_up,
        )

    def _quantized(self, name: str, layers: Sequence[Layer]) -> Entry:
        """Nothing is measured on the other signatures, so they only share the weights that this one has quantized."""
        entry = self.opened.entry(name)
        if name == self.name:
            return entry._replace(function=quantizing.quantize_layers(entry.function, layers, self.mode, self.ranges))
        done = {digest(layer.weights) for layer in layers}
        shared = [layer for layer in quantizing.find_layers(entry.function) if digest(layer.weights) in done]
        mode = "float16" if self.mode == "float16" else "weights"
        return entry._replace(function=quantizing.quantize_layers(entry.function, shared, mode, {}))

    def write_within(self, folder: Path, max_error: float) -> QuantizeReport:
        function, spec = self.entry
        switches = TensorSpec(dtypes.BOOL, (len(self.layers),), "switches:0")
        switched = quantizing.with_switches(function, self.layers, self.mode, self.ranges)
        entry = Entry(switched, spec._replace(inputs={SWITCHES: switches, **spec.inputs}))
        ranked, count = self._with_model(entry, lambda model: self._search(model, max_error))
        while True:  # the written model rounds a little differently from the one with switches
            report = self.write(folder, ranked[:count])
            if (report.error or 0) <= max_error:
                return report
            if count >= len(ranked):
                raise UnflowError(
                    f"even with every layer in float the error is {report.error:.3g}; nothing was written"
                )
            count += max(1, count // 4)

    def _search(self, model: Model, max_error: float) -> tuple[list[Layer], int]:
        """The layers, most sensitive first, and how many of them must stay in float."""

        def error(quantized: Sequence[Layer], samples: Sequence[Feeds], wanted: Sequence[Outputs]) -> float:
            switches = np.array([layer in quantized for layer in self.layers], bool)
            got = self._answers(model, [{**feeds, SWITCHES: switches} for feeds in samples])
            return max(deviation.error for deviation in measuring.deviations(wanted, got).values())

        few = self.tuning[:: -(-len(self.tuning) // RANKING_SAMPLES)]
        exact = self._answers(self.original, few)
        ranked = sorted(self.layers, key=lambda layer: -error([layer], few, exact))
        exact = self._answers(self.original, self.tuning)
        counts = range(len(ranked))
        return ranked, bisect.bisect(counts, False, key=lambda n: error(ranked[n:], self.tuning, exact) <= max_error)

    def _answers(self, model: Model, samples: Sequence[Feeds]) -> list[Outputs]:
        model.reset()
        return list(map(model.signatures[self.name], samples))

    def _with_model(self, entry: Entry, use: Callable[[Model], Any]) -> Any:
        with tempfile.TemporaryDirectory(prefix="unflow-") as folder:
            self.opened.write(Path(folder, "model"), {self.name: entry})
            with load(Path(folder, "model"), **self.engine) as model:
                return use(model)
