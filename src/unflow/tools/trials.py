"""Calls two models with the same inputs, and reports whether they agree."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from unflow.api.feeds import to_tensors
from unflow.core.errors import InvalidArgumentError, UnflowError
from unflow.core.specs import SignatureSpec, TensorSpec
from unflow.tools.agreement import Comparison, Difference, Tensors, excuse_rounding, flatten
from unflow.tools.reference import Reference
from unflow.tools.runners import Runner

Feeds = Mapping[str, Any]
Data = str | os.PathLike[str] | Feeds | Iterable[Feeds]
MADE_UP = "generated inputs"


@dataclass
class Verdict:
    inputs: str  # where they came from
    calls: int = 0
    differences: list[Difference] = field(default_factory=list)  # in the last call, since the first one ends the trial
    largest_error: float = 0.0
    random: set[str] = field(default_factory=set)  # outputs of which only the type and rank were compared
    unstable: set[str] = field(default_factory=set)  # outputs that differ only as far as rounding moves them
    node: str | None = None  # where the difference starts
    feeds: Tensors | None = field(default=None, repr=False)  # the inputs that show the difference

    @property
    def ok(self) -> bool:
        return not self.differences

    def lines(self) -> list[str]:
        if not self.ok:
            start = [f"  it starts at node {self.node}"] if self.node else []
            return [f"Different in call {self.calls} on {self.inputs}", *(f"  {d}" for d in self.differences), *start]
        calls = f"{self.calls:,} call{'s' * (self.calls != 1)}"
        return [
            f"Same results in {calls} on {self.inputs}; the largest difference is {self.largest_error:.2g}",
            *(f"  output '{name}' is random, so only its type was compared" for name in sorted(self.random)),
            *(f"  output '{name}' differs, but only as rounding moves it" for name in sorted(self.unstable)),
        ]

    def __str__(self) -> str:
        return "\n".join(self.lines())


@dataclass
class Trial:
    """`first` may be left out, and is then the reference. Without a reference, nothing is excused."""

    reference: Reference | None
    first: Runner | None
    other: Runner
    tolerance: float | None = None

    def on(self, calls: Iterable[Feeds], source: str) -> Verdict:
        verdict = Verdict(source)
        for feeds in calls:
            self._call(verdict, feeds, self._starting_state(), None)
            if not verdict.ok:
                break
        return verdict

    def on_data(self, signature: Any, data: Data, batch_size: int | None = None) -> Verdict:
        """`data` is a file, the inputs of one call, or those of several."""
        from unflow.data import read_batches

        if isinstance(data, (str, os.PathLike)):
            verdict = self.on((batch.feeds for batch in read_batches(signature, data, batch_size)), str(data))
        else:
            calls = [data] if isinstance(data, Mapping) else data
            verdict = self.on((_typed(feeds, signature) for feeds in calls), "the given inputs")
        if not verdict.calls:
            raise InvalidArgumentError("the data has no rows, so nothing was compared")
        return verdict

    def on_made_up(self, count: int, rows: int | None = None) -> Verdict:
        """Raises if the reference takes none of the inputs. A model with state is called at least twice."""
        reference, verdict = self.reference, Verdict(MADE_UP)
        assert reference is not None
        for seed in range(max(count, 2) if reference.stateful else count):
            state = self._starting_state()
            try:
                for attempt, (feeds, results) in enumerate(reference.made_up(seed, rows and rows + seed)):
                    verdict.calls -= bool(attempt)
                    self._call(verdict, feeds, state, results)
                    # Engines differ in what they make of a NaN, so another input decides, if there is one.
                    if verdict.ok or reference.stateful or not reference.meets_nan or verdict.feeds is None:
                        break
            except UnflowError:
                if not verdict.calls:
                    raise
            if not verdict.ok:
                break
        return verdict

    def _starting_state(self) -> Tensors:
        if self.reference and not all(runner.keeps_state for runner in (self.first, self.other) if runner):
            self.reference.state = {}
        return self.reference.state if self.reference else {}

    def _call(self, verdict: Verdict, feeds: Feeds, state: Tensors, steady: Tensors | None) -> None:
        reference, is_made_up = self.reference, steady is not None
        flat = flatten(feeds)
        if reference and steady is None and (reference.stateful or self.first is None):
            steady = flatten(reference(feeds))
        if reference:
            ports = [port for runner in (self.first, self.other) if runner for port in runner.inputs.items()]
            flat = reference.completed(flat, {key for key, spec in ports if not spec.optional})
        expected = self.first(flat) if self.first else steady
        assert expected is not None
        verdict.calls += 1
        try:
            actual = self.other(flat)
        except UnflowError as error:
            verdict.differences, verdict.feeds = [Difference(min(expected), f"the other model fails: {error}")], None
            return
        verdict.differences = [Difference(name, "the other model lacks it") for name in expected if name not in actual]
        compared = {
            name: Comparison(expected[name], actual[name], self.tolerance) for name in expected if name in actual
        }
        for comparison in compared.values() if is_made_up else ():
            comparison.excuse_undefined()
        if reference and (suspects := {name: each for name, each in compared.items() if each.differs}):
            later, reference.state = reference.state, state
            for name in reference.random_outputs(feeds) & suspects.keys():
                if (expected[name].dtype, expected[name].ndim) == (actual[name].dtype, actual[name].ndim):
                    verdict.random.add(name)
                    del suspects[name], compared[name]
            if suspects and self.tolerance is None:
                excuse_rounding(suspects, steady or flatten(reference(feeds)), reference.rounded_otherwise(feeds))
            verdict.unstable.update(name for name, each in suspects.items() if not each.differs)
            reference.state = later
        verdict.largest_error = max([verdict.largest_error, *(each.largest_error for each in compared.values())])
        verdict.differences += [Difference(name, each.describe()) for name, each in compared.items() if each.differs]
        verdict.feeds = None if verdict.ok else flat


def _typed(feeds: Feeds, signature: Any) -> Feeds:
    """As arrays of the types that the signature wants."""
    specs: dict[str, TensorSpec] = {key: spec._replace(tensor=key) for key, spec in signature.inputs.items()}
    arrays = to_tensors(signature.name, SignatureSpec("", specs, {}, {}, False), feeds)
    return {key: tuple(arrays[part.tensor][1] for part in specs[key].parts) or arrays[key][1] for key in feeds}
