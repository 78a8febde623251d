"""Activations and their gradients, softmax, and the losses built on it."""

import math

from unflow.core import dtypes
from unflow.core.errors import InvalidArgumentError
from unflow.ir import dims
from unflow.ir.nodes import Value
from unflow.ops.lowering import Lowering
from unflow.ops.registry import lowers, refuse

SELU_SCALE = 1.0507009873554804934193349852946
SELU_SCALE_ALPHA = 1.7580993408473768599402175208123

refuse(
    *(f"{kind}CandidateSampler" for kind in ("All", "Uniform", "LogUniform")),
    *(f"{kind}UnigramCandidateSampler" for kind in ("Fixed", "Learned", "ThreadUnsafe")),
    "ComputeAccidentalHits",
    because="it samples classes for a training loss",
)


@lowers("Relu")
def relu(b: Lowering, x: Value) -> Value:
    return b.maximum(x, 0)


@lowers("Relu6")
def relu6(b: Lowering, x: Value) -> Value:
    return b.clip(x, 0, 6)


@lowers("LeakyRelu")
def leaky_relu(b: Lowering, x: Value, *, alpha: float) -> Value:
    return b.select(x > 0, x, x * alpha)


@lowers("Elu")
def elu(b: Lowering, x: Value) -> Value:
    return b.select(x < 0, b.map("expm1", x), x)


@lowers("Selu")
def selu(b: Lowering, x: Value) -> Value:
    return b.select(x < 0, b.map("expm1", x) * SELU_SCALE_ALPHA, x * SELU_SCALE)


@lowers("Softplus")
def softplus(b: Lowering, x: Value) -> Value:
    wide = b.widen(x)
    linear_from = -math.log(2.0 ** (-52 if x.dtype == dtypes.FLOAT64 else -23)) - 2
    return b.cast(b.select(wide > linear_from, wide, b.map("log1p", b.map("exp", wide))), x.dtype)


@lowers("Softsign")
def softsign(b: Lowering, x: Value) -> Value:
    return x / (b.map("abs", x) + 1)


@lowers("ReluGrad", "Relu6Grad", "LeakyReluGrad", "EluGrad", "SeluGrad", "SoftplusGrad", "SoftsignGrad")
def activation_grad(b: Lowering, gradient: Value, x: Value, *, op: str, alpha: float = 0) -> Value:
    """For Elu and Selu, x is the activation's output."""
    x = b.with_shape(x, gradient.shape)
    match op:
        case "ReluGrad":
            return gradient * b.cast(x > 0, x.dtype)
        case "Relu6Grad":
            return gradient * b.cast((x > 0) & (x < 6), x.dtype)
        case "LeakyReluGrad":
            return b.select(x > 0, gradient, gradient * alpha)
        case "EluGrad":
            return b.select(x < 0, (x + 1) * gradient, gradient)
        case "SeluGrad":
            return b.select(x < 0, gradient * (x + SELU_SCALE_ALPHA), gradient * SELU_SCALE)
        case "SoftplusGrad":
            return gradient / (b.map("exp", -x) + 1)
    spread = b.map("abs", x) + 1
    return gradient / (spread * spread)


@lowers("Softmax")
def softmax(b: Lowering, logits: Value) -> Value:
    return b.softmax(_classes(logits))


@lowers("LogSoftmax")
def log_softmax(b: Lowering, logits: Value) -> Value:
    wide = b.widen(_classes(logits))
    shifted = wide - b.reduce("max", wide, [-1], keep=True)
    return b.cast(shifted - b.map("log", b.reduce("sum", b.map("exp", shifted), [-1], keep=True)), logits.dtype)


@lowers("SoftmaxCrossEntropyWithLogits")
def cross_entropy(b: Lowering, logits: Value, labels: Value) -> tuple[Value, Value]:
    shape = b.with_rank(logits + labels, 2).shape
    logits = b.broadcast_to(logits, shape)
    return b.reduce("sum", labels * -log_softmax(b, logits), [1]), b.softmax(logits) - labels


@lowers("SparseSoftmaxCrossEntropyWithLogits")
def sparse_cross_entropy(b: Lowering, logits: Value, labels: Value) -> tuple[Value, Value]:
    logits = b.with_rank(logits, 2)
    batch, classes = logits.shape
    b.require(dims.nonnegative(classes - 1), "the logits {} have no classes", logits.shape)
    labels = b.expand(b.checked(b.with_shape(labels, [batch]), classes, "label"), 1)
    loss = -b.reshape(b.take_along(log_softmax(b, logits), labels, 1), [batch])
    return loss, b.softmax(logits) - b.cast(b.equal(labels, b.iota(classes, labels.dtype)), logits.dtype)


@lowers("L2Loss")
def l2_loss(b: Lowering, x: Value) -> Value:
    wide = b.widen(x)
    return b.cast(b.reduce("sum", wide * wide * 0.5), x.dtype)


def _classes(logits: Value) -> Value:
    if not logits.rank:
        raise InvalidArgumentError("the logits must have at least one axis")
    return logits
