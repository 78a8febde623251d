"""Compares unflow with TensorFlow.

    test_add = table(
        case(raw.AddV2, x=floats(2, 3), y=floats(3)),
        case(lambda x: tf.reduce_sum(x, 1), floats(2, 0)).within(1e-3),
    )

NumPy arrays and scalars among a case's arguments are fed; anything else is passed as it is, and so becomes a constant
or an attribute. TensorFlow runs the graph once. Each backend then runs it with static dims, dynamic dims and unknown
ranks, and must give the same results, or raise an `UnflowError` if TensorFlow raised.
"""

import json
import os
import zlib
from dataclasses import dataclass, replace
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf

import unflow
from unflow import backends
from unflow.compiler.frontend import Frontend
from unflow.compiler.pipeline import passes_for
from unflow.core import dtypes
from unflow.core.errors import UnflowError
from unflow.formats import schema
from unflow.formats.locate import Location
from unflow.graph.source import Source
from unflow.ir import primitives as p
from unflow.ir.verify import verify
from unflow.ops.deferred import relower
from unflow.ops.lowering import UnknownOp
from unflow.passes.portable import PORTABLE
from unflow.runtime.encoding import Decoder, Encoder, NotStorable
from unflow.runtime.interpreter import Host, Interpreter
from unflow.runtime.program import Request

NATIVE = (Path(backends.__file__).parent / "native" / "backend.py").exists()
BACKENDS = tuple(os.environ.get("UNFLOW_TEST_BACKENDS", "numpy,native" if NATIVE else "numpy").split(","))
MODES = {"static": lambda shape: shape, "dynamic": lambda shape: (None,) * len(shape), "unranked": lambda shape: None}
TOLERANCES = {"float16": 4e-3, "bfloat16": 3e-2, "float32": 1e-5, "float64": 1e-10}  # relative and absolute

CASES = []  # of every table
COVERED = set()  # the ops that tests outside the tables check

raw = tf.raw_ops
bfloat16 = ml_dtypes.bfloat16
v1 = tf.compat.v1

_SESSION = v1.ConfigProto(inter_op_parallelism_threads=-1, intra_op_parallelism_threads=1)
_SESSION.graph_options.rewrite_options.disable_meta_optimizer = True
_SESSION.graph_options.optimizer_options.opt_level = v1.OptimizerOptions.L0


def _random(*key):
    return np.random.default_rng(zlib.crc32(repr(key).encode()))


def floats(*shape, dtype=np.float32, low=-2.0, high=2.0, seed=0):
    """Uniform numbers, the same for the same arguments. A complex dtype gets both parts."""
    real, imaginary = _random(shape, low, high, seed).uniform(low, high, (2, *shape))
    return np.asarray(real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def ints(*shape, dtype=np.int32, low=0, high=10, seed=0):
    return np.asarray(_random(shape, low, high, seed).integers(low, high, shape)).astype(dtype)


def strings(items):
    """A fed tensor of `bytes`, from nested lists of text or bytes."""
    encode = np.frompyfunc(lambda item: item.encode() if isinstance(item, str) else item, 1, 1)
    return np.asarray(encode(np.array(items, object)), object)


@dataclass(frozen=True)
class const:
    """An array that is part of the graph, not fed."""

    array: np.ndarray


@dataclass(frozen=True)
class Case:
    function: object
    args: tuple
    kwargs: dict
    rtol: float | None = None
    atol: float | None = None
    raises: bool = False
    may_defer: bool = False
    reference: object = None

    def within(self, rtol, atol=None):
        return replace(self, rtol=rtol, atol=rtol if atol is None else atol)

    def failing(self):
        """TensorFlow must reject this case. It may reject no other, so that a mistyped row cannot pass."""
        return replace(self, raises=True)

    def deferring(self):
        """In a table that otherwise forbids it, the op may be lowered at run time although the ranks are known."""
        return replace(self, may_defer=True)

    def like(self, function):
        """The expected results come from another function of the same arguments, where TensorFlow has no kernel."""
        return replace(self, reference=function)

    @property
    def name(self):
        return getattr(self.function, "__name__", "function").strip("<>")


def case(function, /, *args, **kwargs):
    return Case(function, args, kwargs)


def table(*cases, may_defer=True):
    """A test of each case. Lists of cases are spliced in."""
    rows = tf.nest.flatten([list(row) if not isinstance(row, Case) else row for row in cases])
    CASES.extend(rows)

    @pytest.mark.parametrize("row", rows, ids=[f"{index}-{row.name}" for index, row in enumerate(rows)])
    def test(row):
        check(row.deferring() if may_defer else row)

    return test


def covers(*ops):
    """Marks a test outside the tables as the one that checks these ops."""
    COVERED.update(ops)
    return lambda test: test


class Traced:
    """A case as a graph. It is traced with dynamic dims, unless the function needs more or rejects that much."""

    def __init__(self, row, modes=("dynamic", "static", "unranked")):
        """A mode may also be a function from each fed shape to what the graph is told of it."""
        for mode in modes:
            try:
                with tf.Graph().as_default() as self.graph:
                    self._build(row, MODES.get(mode, mode))
                return
            except ValueError, TypeError:
                if mode == modes[-1]:
                    raise

    def _build(self, row, pattern):
        self.feeds = {}

        def operand(item):
            if isinstance(item, const):
                return tf.constant(item.array)
            if not isinstance(item, (np.ndarray, np.generic)):
                return item
            array = strings(item) if item.dtype.kind in "SU" else np.array(item)
            placeholder = v1.placeholder(tf.as_dtype(array.dtype), pattern(array.shape))
            self.feeds[placeholder.name] = array
            return placeholder

        args, kwargs = tf.nest.map_structure(operand, (row.args, row.kwargs))
        results = tf.nest.flatten(row.function(*args, **kwargs), expand_composites=True)
        self.fetches = [tf.identity(result).name for result in results if result is not None]
        setup = [variable.initializer for variable in v1.global_variables()] + v1.get_collection("table_initializer")
        self.setup = tf.group(setup).name if setup else None

    def expected(self):
        """TensorFlow's results, or its error."""
        with v1.Session(graph=self.graph, config=_SESSION) as session:
            try:
                if self.setup:
                    session.run(self.setup)
                # Some of TensorFlow's ops write into their operands.
                return session.run(self.fetches, {name: array.copy() for name, array in self.feeds.items()})
            except tf.errors.OpError as error:
                return error

    def frontend(self):
        meta_graph = schema.MetaGraphDef()
        meta_graph.graph_def.ParseFromString(self.graph.as_graph_def().SerializeToString())
        if self.setup:
            meta_graph.collection_def["legacy_init_op"].node_list.value.append(self.setup)
        location = Location("graph_def", Path("graph.pb"), Path(), ())
        return Frontend(Source(location, meta_graph), list(self.feeds), self.fetches)


def program_for(frontend, feeds, patterns):
    """The program that the API would choose for these feeds, and its arguments."""
    for tied in (True, False):
        program = frontend.lower(Request("serving_default", tuple(zip(feeds, patterns)), tied=tied))
        arguments = [*map(_read_only, feeds.values()), *(program.initial[slot] for slot in program.reads)]
        if program.accepts(arguments):
            break
    verify(program.function)
    return program, arguments


def lower(frontend, feeds, patterns):
    program, arguments = program_for(frontend, feeds, patterns)
    return program.function, arguments


def compiled(function, backend):
    """The backend may also be `portable`: NumPy, after the rewrites that the other backends share."""
    for _, run in [*PORTABLE, *passes_for(None)] if backend == "portable" else passes_for(backends.create(backend)):
        function = run(function)
        verify(function)
    return function


def execute(function, arguments):
    results = Interpreter(function, Host(relower))(arguments)
    for value, result in zip(function.results, results):
        sizes = zip(value.shape, np.shape(result), strict=True) if value.is_ranked else ()
        assert all(size == have for size, have in sizes if isinstance(size, int)), f"{value} holds {np.shape(result)}"
    return results


def stored(function):
    """The function as it comes back from the cache."""
    encoder = Encoder()
    try:
        root = encoder.encode(function)
    except NotStorable:
        return function
    root, shared = json.loads(json.dumps([root, encoder.table]))
    return Decoder(shared, [array.ravel().view(np.uint8) for array in encoder.arrays]).decode(root)


def check(row):
    traced = Traced(row)
    expected = (Traced(replace(row, function=row.reference)) if row.reference else traced).expected()
    failed = isinstance(expected, Exception)
    assert failed == row.raises, f"TensorFlow raised {expected.message}" if failed else "TensorFlow did not raise"
    frontend, seen = traced.frontend(), []
    for mode, pattern in MODES.items():
        patterns = [pattern(array.shape) for array in traced.feeds.values()]
        for backend in BACKENDS if patterns not in seen else ():
            where = f"on {backend}, {mode}"
            try:
                function, arguments = lower(frontend, traced.feeds, patterns)
                deferred = [node.primitive.reason for node in function.walk() if isinstance(node.primitive, p.Deferred)]
                assert row.may_defer or failed or mode == "unranked" or not deferred, f"{where}, it lacks {deferred}"
                function = compiled(function, backend)
                results = execute(stored(function) if mode == "dynamic" else function, arguments)
            except UnflowError as error:
                if failed and not isinstance(error, UnknownOp):
                    continue
                error.add_note(where)
                raise
            assert not failed, f"{where}, unflow gave {results}, but TensorFlow raised {expected.message}"
            for position, (result, wanted) in enumerate(zip(results, expected)):
                assert_same(result, wanted, row.rtol, row.atol, f"result {position} {where}")
        seen.append(patterns)


def assert_same(actual, expected, rtol=None, atol=None, where=""):
    """Floats agree within a tolerance that suits their type, and everything else exactly."""
    actual, expected = (np.array(x, object) if isinstance(x, bytes) else _plain(x) for x in (actual, expected))
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), where
    if dtypes.is_float(dtypes.real_part(expected.dtype)):
        tolerance = TOLERANCES.get(dtypes.real_part(expected.dtype).name, 0)
        rtol, atol = (tolerance if given is None else given for given in (rtol, atol))
        actual, expected = (x.astype(np.complex128 if x.dtype.kind == "c" else np.float64) for x in (actual, expected))
        if not np.allclose(actual, expected, rtol, atol, equal_nan=True):
            np.testing.assert_allclose(actual, expected, rtol, atol, err_msg=where)
    elif not np.array_equal(actual, expected):
        np.testing.assert_array_equal(actual, expected, err_msg=where)


def check_saved_model(path, calls, rtol=None, atol=None):
    """Make the same (signature, feeds) calls, in order, on a SavedModel in TensorFlow and on each backend."""
    loaded = tf.saved_model.load(str(path))
    models = {backend: unflow.load(path, backend=backend) for backend in BACKENDS}
    for number, (signature, feeds) in enumerate(calls):
        try:
            expected = loaded.signatures[signature](**{key: tf.constant(value) for key, value in feeds.items()})
        except tf.errors.OpError:
            for model in models.values():
                with pytest.raises(UnflowError):
                    model.signatures[signature](feeds)
            continue
        for backend, model in models.items():
            results = model.signatures[signature](feeds)
            assert results.keys() == expected.keys()
            for key, value in expected.items():
                assert_same(results[key], value.numpy(), rtol, atol, f"'{key}' of call {number} on {backend}")


def _plain(array):
    """TensorFlow's quantized types are records of one integer."""
    array = np.asarray(array)
    return array.view(array.dtype[0]) if array.dtype.names else array


def _read_only(array):
    array = _plain(array).copy()
    array.flags.writeable = False
    return array
