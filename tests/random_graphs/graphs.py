"""A random graph as lines of Python over TensorFlow, so that a failure prints as its own reproduction."""

import re
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tests import oracle

LARGEST_VALUE = 100  # keeps rounding errors small beside the tolerance
LARGEST_SIZE = 40_000
NOISE = 2e-4


def data(seed, shape, dtype="float32", scale=1.0):
    random = np.random.default_rng(seed)
    if dtype == "bool":
        return np.asarray(random.random(shape) < 0.5)
    if "int" in dtype:
        return np.asarray(random.integers(0 if dtype[0] == "u" else -4, 6, shape), dtype)
    return np.asarray(random.normal(0, scale, shape), dtype)


def loop(count, body, x):
    """Only the rank of the carried value is fixed."""
    invariants = tf.TensorShape([]), tf.TensorShape([None] * x.shape.rank)
    return tf.while_loop(lambda i, _: i < count, lambda i, h: (i + 1, body(i, h)), (tf.constant(0), x), invariants)[1]


def scan(body, rows, reverse=False):
    start = tf.zeros(tf.shape(rows)[1:], rows.dtype)
    return tf.scan(lambda h, row: tf.ensure_shape(body(h, row), start.shape), rows, start, reverse=reverse)


def at_least(image, *extent):
    """Eager TensorFlow makes up a result for a window that is larger than the image; its graphs reject that."""
    if tf.executing_eagerly() and np.less(image.shape[1:-1], extent).any():
        raise ValueError("the image is too small")
    return image


def normalize(x, axes, epsilon):
    mean, variance = tf.nn.moments(x, axes, keepdims=True)
    return (x - mean) * tf.math.rsqrt(variance + epsilon)


NAMES = {"tf": tf, "np": np, "data": data, "loop": loop, "scan": scan, "at_least": at_least, "normalize": normalize}


class Input(NamedTuple):
    seed: int
    shape: tuple
    dtype: str
    pattern: tuple | None  # what the compiler knows of the shape

    def __str__(self):
        return f"tf.constant(data({self.seed}, {self.shape}, {self.dtype!r}))  # an input, compiled as {self.pattern}"

    def resized(self, sizes):
        pattern = self.shape if self.pattern is None else self.pattern
        shape = tuple(sizes.get(size, size) if known is None else size for size, known in zip(self.shape, pattern))
        return self._replace(seed=self.seed + 1, shape=shape)


class Step(NamedTuple):
    code: str
    kind: str = "smooth"  # "exact" if it does not round, "sharp" if rounding in its operands can change it much

    def __str__(self):
        return self.code


def operands(line):
    return list(dict.fromkeys(re.findall(r"\bv\d+\b", line.code))) if isinstance(line, Step) else []


@lru_cache(256)
def _code(text):
    return compile(text, "<graph>", "eval")


@tf.autograph.experimental.do_not_convert
def compute(step, values):
    return tf.convert_to_tensor(eval(_code(step.code), NAMES | values))


class Unfit(Exception):
    """TensorFlow rejects a step, or its result is no fair thing to compare."""


class Evaluation:
    """TensorFlow's value for each line, computed eagerly."""

    def __init__(self, lines=None):
        self.values, self.rounded, self.peak = {}, set(), 1.0
        for name, line in (lines or {}).items():
            self.add(name, line)

    def add(self, name, line):
        if isinstance(line, Input):
            self.values[name] = tf.constant(data(*line[:3]))
            return
        if re.search("conv|pool", line.code) and any(0 in self.values[name].shape for name in operands(line)):
            raise Unfit("TensorFlow's oneDNN kernels give an empty batch the wrong shape")
        try:
            value = compute(line, self.values)
        except (tf.errors.OpError, ValueError, TypeError, IndexError) as error:
            raise Unfit(error) from None
        array = value.numpy()
        peak = np.abs(array).max(initial=0) if value.dtype.is_floating else 0
        if not peak <= LARGEST_VALUE or array.size > LARGEST_SIZE or array.ndim > 5:
            raise Unfit("too large")
        rounded = self.rounded.intersection(operands(line))
        if line.kind == "sharp" and rounded:
            self._require_steady(line, array, sorted(rounded))
        if value.dtype.is_floating and (rounded or line.kind != "exact"):
            self.rounded.add(name)
        self.values[name], self.peak = value, max(self.peak, float(peak))

    def _require_steady(self, step, array, rounded):
        random = np.random.default_rng(0)
        noise = {name: random.uniform(-1, 1, self.values[name].shape) for name in rounded}
        for sign in (1, -1):
            moved = {
                name: self.values[name] + sign * NOISE * (np.sign(part) + part) * max(1, self.peak / 10)
                for name, part in noise.items()
            }
            other = compute(step, self.values | moved).numpy()
            if other.shape != array.shape or not np.allclose(other, array, 0, 0.02):
                raise Unfit("too close to a jump")


class Graph(NamedTuple):
    lines: dict  # by name, in order
    outputs: tuple
    sizes: dict  # what the dynamic dims become in a second call

    def __str__(self):
        body = "\n".join(f"{name} = {line}" for name, line in self.lines.items())
        return f"{body}\n# outputs: {', '.join(self.outputs)}; a second call changes the dynamic dims by {self.sizes}"

    def pruned(self):
        needed = set(self.outputs)
        for name, line in reversed(self.lines.items()):
            needed.update(operands(line) if name in needed else ())
        return self._replace(lines={name: line for name, line in self.lines.items() if name in needed})

    def check(self, backends, evaluation=None):
        """Raises unless each backend agrees with TensorFlow, in two calls of one program."""
        inputs = {name: line for name, line in self.lines.items() if isinstance(line, Input)}
        calls = [evaluation or Evaluation(self.lines)]
        with suppress(Unfit):
            calls.append(Evaluation(self.lines | {name: line.resized(self.sizes) for name, line in inputs.items()}))

        def build(*placeholders):
            values = dict(zip(inputs, placeholders))
            for name, line in self.lines.items():
                values[name] = values[name] if name in inputs else compute(line, values)
            return [values[name] for name in self.outputs]

        arrays = [[np.asarray(call.values[name]) for name in inputs] for call in calls]
        patterns = [line.pattern for line in inputs.values()]
        known = iter(patterns)
        traced = oracle.Traced(oracle.case(build, *arrays[0]), [lambda shape: next(known) or (None,) * len(shape)])
        program, _ = oracle.program_for(traced.frontend(), traced.feeds, patterns)
        for backend in backends:
            function = oracle.compiled(program.function, backend)
            for number, (call, arguments) in enumerate(zip(calls, arrays)):
                if not program.accepts(arguments):
                    continue
                for name, result in zip(self.outputs, oracle.execute(function, arguments)):
                    where = f"{name} on {backend}, in call {number}"
                    oracle.assert_same(result, call.values[name].numpy(), 1e-4, 3e-5 * call.peak, where)

    def shrunk(self, backends):
        """A smaller graph that still fails: steps become inputs, and outputs move up, for as long as one can."""
        evaluation = Evaluation(self.lines)
        steps = [name for name, line in self.lines.items() if isinstance(line, Step)]
        smaller = [self._replace(outputs=(name,)) for name in steps if (name,) != self.outputs]
        for name in reversed([name for name in steps if name not in self.outputs]):
            shape, dtype = tuple(evaluation.values[name].shape), evaluation.values[name].dtype.name
            smaller += [
                self._replace(lines=self.lines | {name: Input(0, shape, dtype, pattern)})
                for pattern in (shape, (None,) * len(shape))
            ]
        for graph in map(Graph.pruned, smaller):
            try:
                graph.check(backends)
            except Unfit:
                continue
            except Exception:
                return graph.shrunk(backends)
        return self
