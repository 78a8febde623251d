import multiprocessing
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.backends.native.harness import assert_close, check, compiled, normal, trace
from tests.backends.native.layers import LAYERS, dense
from unflow.core.dtypes import BOOL, INT32
from unflow.core.errors import DeadlineError, InvalidArgumentError, LimitError
from unflow.ir import primitives as p
from unflow.ir.types import TensorType
from unflow.runtime.interpreter import Host, Interpreter


def network(b, x):
    return dense(b, b.map("tanh", dense(b, x, 200)), 7)


def prepared(build, *arrays, threads=2):
    function = trace(build, arrays, (0,))
    return Interpreter(compiled(function), Host(threads=threads)), Interpreter(function, Host())


def cluster_of(interpreter):
    return next(iter(interpreter.clusters.values()))


def test_one_program_takes_any_batch_and_splits_the_large_ones():
    native, host = prepared(network, normal(1, 90))
    for batch in (1, 2, 1001, 7, 4096, 0, 1001):
        assert_close(native([normal(batch, 90)]), host([normal(batch, 90)]), 1e-5)
        assert batch < 1000 or cluster_of(native).latest_layout.chunks


@pytest.mark.parametrize(
    "build",
    [
        lambda b, x: x - b.reduce("mean", x, [0], keep=True),
        lambda b, x: b.reverse(x, 0) * 2,
        lambda b, x: b.emit(p.Cumulate("sum", 0), x),
        lambda b, x: x + b.iota(x.shape[0], x.dtype, 1),
        lambda b, x: x * x.shape[0],
        lambda b, x: b.softmax(x @ b.transpose(x, (1, 0))) @ x,
        lambda b, x: b.reshape(b.transpose(x, (1, 0)) * 2, x.shape),
        lambda b, x: b.transpose(b.softmax(b.transpose(x, (1, 0))), (1, 0)),
    ],
)
def test_rows_that_depend_on_each_other_are_not_split(build):
    function = check(lambda b, x: build(b, network(b, x)), normal(600, 90), free=(0,), tolerance=1e-4)
    assert function.nodes[0].primitive.payload["batch"] is None


def test_concurrent_callers_get_their_own_answers():
    build, (images,), _ = LAYERS["inverted residual"]
    native, host = prepared(build, images)
    inputs = [images[: 1 + n % 4] * (n + 1) / 8 for n in range(8)]
    expected = [host([x]) for x in inputs]
    with ThreadPoolExecutor(4) as pool:
        for n, results in enumerate(pool.map(lambda n: native([inputs[n % 8]]), range(400))):
            assert_close(results, expected[n % 8], 1e-5)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_has_a_pool_of_its_own():
    native, host = prepared(network, x := normal(2000, 90))
    expected = host([x])
    native([x])
    child = multiprocessing.get_context("fork").Process(target=lambda: assert_close(native([x]), expected, 1e-5))
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_a_loop_writes_a_row_without_copying_the_rest():
    def fibonacci(b, rows):
        with b.region() as scope:
            step, table = b.parameter(TensorType(INT32, ())), b.parameter(rows.type)
            at = b.reshape(step, (1,))
            older = b.take(table, at)
            updated = b.emit(p.Scatter("set"), table, at, b.take(table, at + 1) + older)
            body = scope.finish([updated, older * 2])
        return b.emit_all(p.Scan((rows.type, TensorType(rows.dtype, (99, 1, 5))), 99, 1), rows, regions=[body])

    payload = check(fibonacci, normal(100, 5)).nodes[0].primitive.payload
    assert sum(moved for *_, moved in payload["steps"]) < 20 * 100 * 5 * 4


def endless(b, x):
    with b.region() as scope:
        grown = b.parameter(x.type) + 1
    return b.emit_all(p.While((x.type,)), b.const(True, BOOL), x, regions=[scope.finish([b.const(True), grown])])


def test_a_deadline_stops_an_endless_loop():
    native, _ = prepared(endless, normal(3))
    with pytest.raises(DeadlineError):
        native([normal(3)], time.monotonic() + 0.05)


def test_a_signal_stops_an_endless_loop():
    native, _ = prepared(endless, normal(3))
    former = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            native([normal(3)])
    finally:
        signal.signal(signal.SIGALRM, former)


def test_sizes_that_do_not_fit_are_refused_before_any_kernel_runs():
    native, _ = prepared(lambda b, x: b.reshape(x * 2, (x.shape[0] // 2, 6)), normal(4, 3))
    with pytest.raises(InvalidArgumentError, match=r"cannot reshape \[5,3\] to \[2,6\]"):
        native([normal(5, 3)])


def test_a_result_of_terabytes_is_refused():
    native, _ = prepared(lambda b, x: b.broadcast_to(x * 2, (x.shape[0],) * 4), normal(2))
    with pytest.raises(LimitError):
        native([normal(10_000)])


def test_the_shortcut_declines_what_it_would_misread():
    native, host = prepared(network, x := normal(4, 90))
    native([x])
    shortcut = native.shortcut(["x"], ["y"])
    assert_close([shortcut({"x": x[:3]}, None)["y"]], host([x[:3]]), 1e-5)
    unfit = [
        x.astype(np.float64),
        x.astype(">f4"),
        np.asfortranarray(x),
        x[::2],
        x[0],
        x[:, :89].copy(),
        x.tolist(),
        None,
    ]
    for feeds in [*({"x": value} for value in unfit), {"z": x}, {"x": x, "z": x}, x]:
        assert shortcut(feeds, None) is None
