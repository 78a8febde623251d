import numpy as np
import pytest

from tests.passes.rewrites import dense, only, rewritten, steps
from unflow.ir import primitives as p

HEADS = [("n", 2, "l", 4), ("n", 2, "m", 4), ("n", 2, "m", 6)]
MASK = ("n", 1, 1, "m")


def flip(b, x):
    return b.move_axis(x, -1, -2)


@pytest.mark.parametrize(
    "scores",
    [
        lambda b, q, k, mask: q @ flip(b, k) / 2 + mask + 1e-9,
        lambda b, q, k, mask: mask + (q * 0.5) @ flip(b, k),
        lambda b, q, k, mask: flip(b, k @ flip(b, q * 0.5)) + mask,
        lambda b, q, k, mask: (q @ flip(b, k) - mask + mask * mask) * 0.5,
    ],
)
@pytest.mark.parametrize("length", [0, 5])
def test_attention(scores, length):
    function = rewritten(lambda b, q, k, v, mask: b.softmax(scores(b, q, k, mask)) @ v, *HEADS, MASK, m=length)
    assert not {"MatMul", "Softmax", "Transpose"} & set(steps(function).split())
    assert only(function, p.Attention).primitive.scale == 0.5


def test_attention_without_heads():
    function = rewritten(lambda b, x, mask: b.softmax(x @ flip(b, x) + mask) @ x, ("n", "l", 4), ("n", 1, "l"))
    assert steps(function) == "Reshape Reshape Attention Reshape"


def test_attention_with_a_softmax_that_is_spelled_out():
    def body(b, q, k, v):
        return p.Softmax().decompose(b, q @ flip(b, k)) @ v

    assert steps(rewritten(body, *HEADS)) == "Attention"


def test_heads_merged_with_the_batch():
    def body(b, q, k, v, mask):
        n, heads, rows, _ = q.shape
        q, k, v = (b.reshape(x, (n * heads, *x.shape[2:])) for x in (q, k, v))
        scores = q @ flip(b, k)
        masked = b.reshape(scores, (n, heads, rows, k.shape[1])) + mask
        return b.softmax(b.reshape(masked, scores.shape)) @ v

    assert steps(rewritten(body, *HEADS, MASK)) == "Attention Reshape"


def test_heads_merged_with_the_batch_and_no_mask():
    def body(b, q, k, v):
        q, k, v = (b.reshape(x, (x.shape[0] * 2, *x.shape[2:])) for x in (q, k, v))
        return b.softmax(q @ flip(b, k)) @ v

    assert steps(rewritten(body, *HEADS)) == "Attention Reshape"


def test_shares_that_are_read_elsewhere_are_computed_once():
    def body(b, q, k, v):
        shares = b.softmax(q @ flip(b, k))
        return shares @ v, shares

    assert steps(rewritten(body, *HEADS)) == "Transpose MatMul Softmax MatMul"


def test_a_mask_that_hides_nan_stays_a_select():
    def body(b, q, k):
        return b.softmax(b.select(b.const([True, False]), q @ flip(b, k), -1e30)) @ q

    feeds = [np.ones((2, 1), np.float32), np.float32([[1], [np.nan]])]
    assert "Attention" not in steps(rewritten(body, (2, 1), (2, 1), feeds=feeds))


@pytest.mark.parametrize(("fill", "recognized"), [(-2e38, True), (-np.inf, True), (-1e9, False)])
@pytest.mark.parametrize("odd", [0, np.nan, np.inf])
def test_a_select_is_a_bias_in_self_attention(fill, recognized, odd):
    def body(b, x):
        q, k, v = (dense(b, x, 4, seed) for seed in range(3))
        mask = b.const([[False, False], [True, False]])
        return dense(b, b.softmax(b.select(mask, q @ flip(b, k), fill)) @ v, 2)

    function = rewritten(body, ("n", 2, 2), feeds=[np.float32([[[30, -20], [odd, 50]]])])
    assert ("Attention" in steps(function)) == recognized


def encoder(b, x, mask):
    n, length, _ = x.shape
    q, k, v = (b.transpose(b.reshape(dense(b, x, 8, seed), (n, length, 2, 4)), (0, 2, 1, 3)) for seed in range(3))
    mixed = b.softmax((q * 0.5) @ flip(b, k) + mask) @ v
    flat = b.reshape(b.transpose(mixed, (0, 2, 1, 3)), (n * length, 8))
    x = x + b.reshape(flat @ b.const(np.eye(8, k=1), x.dtype), x.shape)
    return dense(b, b.map("gelu", dense(b, b.emit(p.Normalize(1e-5), x), 16)), 8)


def widths(function):
    return [node.output.shape[1:] for node in function.nodes if isinstance(node.primitive, p.MatMul)]


def test_one_product_gives_queries_keys_and_values():
    assert widths(rewritten(encoder, ("n", 5, 8), ("n", 1, 5, 5))) == [(5, 24), (5, 8), (5, 16), (5, 8)]


@pytest.mark.parametrize("last", [False, True])
def test_only_the_token_that_is_read_is_computed(last):
    def body(b, x, mask):
        return b.pick(encoder(b, x, mask), 1, x.shape[1] - 1 if last else 0)

    function = rewritten(body, ("n", "l", 8), ("n", 1, "l", "l"))
    length = function.parameters[0].shape[1]
    assert widths(function) == [(1, 8), (length, 16), (1, 8), (1, 16), (1, 8)]
