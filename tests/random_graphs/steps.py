"""Draws a graph, step by step. A step that TensorFlow rejects is simply dropped, so the drafts may be careless."""

import math
import random

from tests.random_graphs.graphs import Evaluation, Graph, Input, Step, Unfit, operands

SIZES = [1, 1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 9, 13, 16, 17, 33]
CHANNELS = [1, 2, 3, 5, 8, 15, 16, 17, 24, 32, 48, 64, 65]
DTYPES = ["float32"] * 14 + ["float64", "int32", "int32", "int64", "uint8", "int8", "bool"]
ACTIVATIONS = [
    "tf.nn.relu({})", "tf.nn.relu6({})", "tf.tanh({})", "tf.sigmoid({})", "tf.nn.silu({})", "tf.nn.gelu({})",
    "tf.nn.gelu({}, approximate=True)", "tf.nn.leaky_relu({}, 0.1)", "tf.nn.elu({})", "tf.nn.softplus({})",
]  # fmt: skip
FUNCTIONS = [
    *ACTIVATIONS, "tf.nn.selu({})", "tf.nn.softsign({})", "tf.exp(-tf.abs({}))", "tf.math.log(tf.abs({}) + 1)",
    "tf.sqrt(tf.square({}) + 1)", "tf.math.rsqrt(tf.abs({}) + 0.5)", "tf.math.erf({})", "tf.sin({})", "tf.cos({})",
    "tf.atan({})", "tf.math.expm1(tf.minimum({}, 2))", "tf.math.log1p(tf.abs({}))", "({}) ** 3", "({}) / 3",
    "1 / (tf.abs({}) + 1)", "(tf.abs({}) + 1) ** 0.7", "2 - ({})", "0.5 * ({}) + 1",
]  # fmt: skip

DRAFTS = []


def draft(weight):
    return lambda function: DRAFTS.extend([function] * weight) or function


class Drawing(random.Random):
    """The graph so far. The drafts get names from it, and give the code of one more step."""

    def __init__(self, seed):
        super().__init__(seed)
        self.lines, self.evaluation = {}, Evaluation()
        self.dynamism = self.choice([0, 0, 0.4, 0.8, 1])

    def add(self, line):
        name = f"v{len(self.lines)}"
        self.evaluation.add(name, line)
        self.lines[name] = line
        return name

    def shape(self, name):
        return tuple(self.evaluation.values[name].shape)

    def dtype(self, name):
        return self.evaluation.values[name].dtype.name

    def chance(self, probability):
        return self.random() < probability

    def input(self, shape, dtype):
        odds = [self.dynamism / (4 if 0 < axis == len(shape) - 1 else 1) for axis in range(len(shape))]
        pattern = tuple(None if self.chance(odd) else size for size, odd in zip(shape, odds))
        return self.add(Input(self.randrange(999), tuple(shape), dtype, None if self.chance(0.01) else pattern))

    def pick(self, kind="", ranks=range(6), filled=False):
        """A recent value whose dtype has `kind` in its name, or else a new input."""
        fitting = [
            name
            for name in self.lines
            if kind in self.dtype(name) and len(self.shape(name)) in ranks and not (filled and 0 in self.shape(name))
        ]
        if fitting and self.chance(0.95):
            return fitting[-1] if self.chance(0.65) else self.choice(fitting)
        rank = self.choice([rank for rank in (0, 1, 2, 2, 3, 3, 4, 4, 5) if rank in ranks])
        while True:
            shape = [0 if not filled and self.chance(0.015) else self.choice(SIZES) for _ in range(rank)]
            shape[-1:] = [self.choice(CHANNELS)] if rank > 1 and self.chance(0.5) else shape[-1:]
            if math.prod(shape) < 12_000:
                return self.input(shape, self.choice([dtype for dtype in DTYPES if kind in dtype]))

    def static(self, shape, dtype):
        """An input whose sizes TensorFlow must know to build the graph."""
        return f"tf.ensure_shape({self.input(shape, dtype)}, {shape})"

    def constant(self, shape, like, scale=1.0):
        return f"tf.constant(data({self.randrange(999)}, {tuple(shape)}, {self.dtype(like)!r}, {scale:.2g}))"

    def weights(self, shape, like, inputs):
        if self.chance(0.05):
            return f"{self.static(shape, self.dtype(like))} * {inputs**-0.5:.2g}"
        return self.constant(shape, like, inputs**-0.5)

    def partner(self, x):
        """Code for something that broadcasts against x."""
        shape = self.shape(x)
        known = [
            name
            for name in self.lines
            if self.dtype(name) == self.dtype(x)
            and all(a == b or 1 in (a, b) for a, b in zip(self.shape(name)[::-1], shape[::-1]))
        ]
        if self.chance(0.5):
            return self.choice(known)
        other = [1 if self.chance(0.25) else size for size in shape[self.randint(0, len(shape)) :]]
        return self.input(other, self.dtype(x)) if self.chance(0.5) else self.constant(other, x)

    def axis(self, x):
        return self.randrange(len(self.shape(x)))

    def axes(self, x):
        return self.sample(range(len(self.shape(x))), self.randint(1, len(self.shape(x))))

    def size(self, x, axis):
        return f"tf.shape({x})[{axis}]" if self.chance(0.8) else str(self.shape(x)[axis])

    def finish(self, code, channels, like):
        """What often follows a product: a bias, a batch norm, an activation."""
        if self.chance(0.6):
            code = f"{code} + {self.constant([channels], like)}"
        if self.chance(0.25):
            code = f"({code}) * {self.constant([channels], like)} - {self.constant([channels], like)}"
        return self.choice(ACTIVATIONS).format(code) if self.chance(0.5) else code

    def transformed(self, code, like):
        """A bounded, smooth function of `code`, with the shape that `like` has."""
        shape = self.shape(like)
        if len(shape) > 1 and shape[-1] and self.chance(0.5):
            code = f"{code} @ {self.constant(shape[-1:] * 2, like, 0.7 * shape[-1] ** -0.5)}"
        if shape and self.chance(0.2):
            code = f"{code} - tf.reduce_mean({code}, {self.axis(like)}, True)"
        return f"tf.tanh({self.choice(ACTIVATIONS).format(code)} + {like})"


def draw(seed):
    """A graph, and TensorFlow's values for it."""
    g = Drawing(seed)
    steps, wanted = [], g.randint(2, 12)
    while len(steps) < wanted:
        try:
            step = g.choice(DRAFTS)(g)
            steps.append(g.add(step if isinstance(step, Step) else Step(step)))
        except Unfit:
            continue
    read = {name for line in g.lines.values() for name in operands(line)}
    outputs = tuple(name for name in steps if name not in read or g.chance(0.08))
    sizes = {size: g.choice(SIZES) for size in sorted({n for name in g.lines for n in g.shape(name)}) if g.chance(0.5)}
    return Graph(g.lines, outputs, sizes).pruned(), g.evaluation


@draft(7)
def function(g):
    return g.choice(FUNCTIONS).format(g.pick("float"))


@draft(9)
def arithmetic(g):
    x = g.pick()
    forms = ["{} + {}", "{} - {}", "{} * {}", "tf.maximum({}, {})", "tf.minimum({}, {})", "-{} + tf.abs({})"]
    if "float" in g.dtype(x):
        forms += ["{} / (tf.abs({}) + 1)", "tf.math.squared_difference({}, {})"]
    elif "int" in g.dtype(x):
        forms += ["{} // ({} | 1)", "{} % ({} | 1)", "{} ^ {}", "tf.truncatediv({}, {} | 1)"]
    else:
        forms = ["{} & {}", "{} | ~{}", "tf.not_equal({}, {})"]
    return g.choice(forms).format(*g.sample([x, g.partner(x)], 2))


@draft(4)
def decision(g):
    x = g.pick()
    y = g.partner(x)
    forms = [
        f"{x} {g.choice(['<', '<=', '>', '>='])} {y}",
        f"tf.equal({x}, {y})",
        f"tf.where({x} > {y}, {g.partner(x)}, {x})",
        f"tf.{g.choice(['floor', 'round', 'sign', 'math.ceil'])}({x})",
        f"tf.cast({x}, {g.choice(['int32', 'int64', 'bool'])!r})",
    ]
    return Step(g.choice(forms), "sharp")


@draft(3)
def conversion(g):
    x = g.pick(g.choice(["", "int", "bool"]))
    if g.dtype(x) == "bool" and g.chance(0.6):
        y = g.pick()
        return Step(f"tf.where({x}, {y}, {g.partner(y)})", "exact")
    return f"tf.cast({x}, {g.choice(['float32', 'float32', 'float64'] if 'float' in g.dtype(x) else DTYPES)!r})"


@draft(6)
def reduction(g):
    x = g.pick(ranks=range(1, 6))
    name = g.choice(["any", "all"] if g.dtype(x) == "bool" else ["sum", "mean", "mean", "max", "min"])
    forms = [f"tf.reduce_{name}({x}, {g.axes(x)}, {g.chance(0.5)})"] * 5
    forms += [f"{x} - tf.reduce_{name}({x}, {g.axes(x)}, True)", f"tf.reduce_logsumexp({x}, {g.axis(x)})"]
    forms += [
        f"tf.reduce_prod(tf.tanh({x}), {g.axis(x)})",
        f"tf.cumsum({x}, {g.axis(x)}, {g.chance(0.3)}, {g.chance(0.3)})",
    ]
    return g.choice(forms)


@draft(2)
def ranking(g):
    x = g.pick(ranks=range(1, 6), filled=True)
    forms = [
        f"tf.arg{g.choice(['max', 'min'])}({x}, {g.axis(x)})",
        f"tf.math.top_k({x}, {g.randint(1, g.shape(x)[-1])})[{g.randrange(2)}]",
        f"tf.boolean_mask({x}, tf.reduce_max({x}, {list(range(1, len(g.shape(x))))}) > 1)",
        f"tf.where({x} > 1)",
    ]
    return Step(g.choice(forms), "sharp")


@draft(6)
def reshaping(g):
    x = g.pick(ranks=range(1, 6))
    shape, axis = g.shape(x), g.axis(x)
    sizes = [g.size(x, each) for each in range(len(shape))]
    factor = g.choice([n for n in range(1, 9) if shape[axis] % n == 0])
    forms = [
        *[f"tf.transpose({x}, {g.sample(range(len(shape)), len(shape))})"] * 3,
        f"tf.reshape({x}, [{', '.join([*sizes[:axis], '-1', *sizes[axis + 2 :]])}])",
        f"tf.reshape({x}, [{', '.join([*sizes[:axis], *g.sample(['-1', str(factor)], 2), *sizes[axis + 1 :]])}])",
        f"tf.reshape({x}, [{', '.join(g.sample(sizes, len(sizes)))}])",
        f"tf.expand_dims({x}, {g.randint(0, len(shape))})",
        f"tf.squeeze({x}, {shape.index(1) if 1 in shape else 0})",
        f"tf.tile({x}, {[g.choice([1, 1, 2, 3]) for _ in shape]})",
        f"tf.broadcast_to({x}, [{', '.join([g.choice(['2', *sizes]), *sizes])}])",
    ]
    return Step(g.choice(forms), "exact")


@draft(6)
def cutting(g):
    x = g.pick(ranks=range(1, 6))
    shape, axis = g.shape(x), g.axis(x)

    def index(axis):
        ends = [g.choice(["", g.randint(-shape[axis] - 1, shape[axis] + 1), f"{g.size(x, axis)} // 2"]) for _ in "ab"]
        ends[g.randrange(2)] = "" if g.chance(0.8) else ends[0]
        return g.choice([":", ":", g.choice(["0", "-1"]), f"{ends[0]}:{ends[1]}:{g.choice([1, 1, 2, -1, 3, -2])}"])

    pads = [[g.choice([0, 0, 1, 2]) for _ in "ab"] for _ in shape]
    other = g.partner(x) if g.chance(0.3) else g.input([*shape[:axis], g.choice(SIZES), *shape[axis + 1 :]], g.dtype(x))
    forms = [
        *[f"{x}[{', '.join(map(index, range(len(shape))))}]"] * 4,
        *[f"tf.concat([{', '.join(g.choices([x, other], k=g.randint(1, 2)))}, {x}], {axis})"] * 3,
        f"tf.stack([{x}, {g.partner(x)}], {axis})",
        f"tf.split({x}, {g.choice([2, 3, [1, -1]])}, {axis})[{g.randrange(2)}]",
        f"tf.pad({x}, {pads}, {g.choice(['CONSTANT', 'REFLECT', 'SYMMETRIC'])!r})",
        f"tf.pad({x}, {pads}, constant_values=1)",
        f"tf.reverse({x}, {g.axes(x)})",
        f"tf.roll({x}, {g.randint(-5, 5)}, {axis})",
        f"tf.linalg.band_part({x}, {g.randint(-1, 1)}, {g.randint(-1, 1)})",
    ]
    return Step(g.choice(forms), "exact")


@draft(4)
def indexing(g):
    x = g.pick(ranks=range(1, 5), filled=True)
    shape, axis = g.shape(x), g.axis(x)
    index = f"tf.cast({g.pick('int', range(3))}, 'int32')"
    forms = [
        lambda: f"tf.gather({x}, {index} % {g.size(x, axis)}, axis={axis})",
        lambda: f"tf.gather({x}, {g.input([shape[0], 3], 'int32')} % {g.size(x, -1)}, axis=-1, batch_dims=1)",
        lambda: f"tf.gather({g.constant([11, g.choice(CHANNELS)], x)}, {index} % 11)",
        lambda: f"tf.gather_nd({x}, {g.static([3, axis + 1], 'int32')} % tf.shape({x})[:{axis + 1}])",
        lambda: f"tf.one_hot({index}, {g.choice(SIZES)})",
        lambda: f"tf.math.unsorted_segment_sum({x}, {g.input(shape[:1], 'int32')}, 6)",
        lambda: f"tf.tensor_scatter_nd_add({x}, tf.range(tf.shape({x})[0])[:, None] // 2, {x})",
        lambda: f"tf.sequence_mask({index}, {g.size(x, axis)})",
        lambda: f"{x} + tf.cast(tf.range({g.size(x, -1)}) - tf.size({x}) % 3, {g.dtype(x)!r})",
    ]
    return g.choice(forms)()


@draft(6)
def dense(g):
    x = g.pick("float", range(2, 5), filled=True)
    inner, outer = g.shape(x)[-1], g.choice(CHANNELS)
    forms = [
        lambda: f"tf.matmul({x}, {g.weights([inner, outer], x, inner)})",
        lambda: f"tf.matmul({x}, {g.weights([outer, inner], x, inner)}, transpose_b=True)",
        lambda: f"tf.tensordot({x}, {g.weights([inner, outer], x, inner)}, 1)",
        lambda: f"tf.einsum('...a,abc->...bc', {x}, {g.weights([inner, 2, outer], x, inner)})",
    ]
    return g.finish(g.choice(forms)(), outer, x)


@draft(2)
def batched_product(g):
    x = g.pick(g.choice(["float", "float", "int32"]), range(2, 6))
    flags = g.choice(["transpose_a=True", "transpose_b=True"])
    return f"tf.matmul({x}, {g.partner(x) if g.chance(0.5) else g.input(g.shape(x), g.dtype(x))}, {flags})"


@draft(4)
def normalization(g):
    x = g.pick("float", range(1, 5), filled=True)
    channels, axes = g.shape(x)[-1], g.choice([[-1], [-1], g.axes(x)])
    scale, offset, mean = (g.constant([channels], x) for _ in range(3))
    forms = [
        f"tf.nn.softmax({x}, {g.choice([-1, g.axis(x)])})",
        f"tf.nn.log_softmax({x})",
        f"normalize({x}, {axes}, 0.01) * {scale} + {offset}",
        f"tf.nn.batch_normalization({x}, *tf.nn.moments({x}, {axes}, keepdims=True), {offset}, {scale}, 0.01)",
        f"tf.nn.batch_normalization({x}, {mean}, tf.abs({scale}), {offset}, {scale}, 0.1)",
        f"tf.compat.v1.nn.fused_batch_norm({x}, {scale}, {offset}, {mean}, tf.abs({scale}), 0.1, is_training=False)[0]",
        f"tf.math.l2_normalize({x}, {axes}, 0.01)",
    ]
    return g.choice(forms)


@draft(2)
def attention(g):
    x = g.pick("float32", (3, 4), filled=True)
    *batch, steps, width = g.shape(x)
    source = x if g.chance(0.6) else g.input([*batch, g.choice(SIZES), width], "float32")
    heads, depth, keys = g.choice([1, 2, 3]), g.choice(CHANNELS[:10]), g.shape(source)[-2]
    q, k, v = (
        f"tf.einsum('bta,ahd->bhtd', {name}, {g.constant([width, heads, depth], x, width**-0.5)})"
        if len(batch) == 1
        else f"({name} @ {g.constant([width, depth], x, width**-0.5)})"
        for name in (x, source, source)
    )
    scores = f"tf.matmul({q}, {k}, transpose_b=True) {g.choice(['* 0.25', '/ 4'])}"
    if g.chance(0.5):
        mask = g.input([g.choice([1, batch[0]]), 1, g.choice([1, steps]), keys], "bool")
        scores = g.choice([f"{scores} - 30 * tf.cast({mask}, 'float32')", f"tf.where({mask}, {scores}, -1e9)"])
    return f"tf.nn.softmax({scores}) @ {v}"


@draft(8)
def convolution(g):
    x = g.pick("float32", g.choice([[4]] * 8 + [[3], [5]]), filled=True)
    _, *extent, channels = g.shape(x)
    window = [g.choice([1, 3, 3]) if len(extent) < 3 else 2] * len(extent)
    window = window if g.chance(0.6) else [g.randint(1, 5) for _ in extent]
    outputs, padding = g.choice(CHANNELS), repr(g.choice(["SAME", "SAME", "VALID"]))
    stride, rate = g.choice([(1, 1), (1, 1), (1, 1), (2, 1), (2, 1), (3, 1), (1, 2)])
    taps, kind = (
        math.prod(window),
        g.choice(["plain"] * 3 + ["depthwise", "transposed", "grouped"] * (len(extent) == 2)),
    )
    source = f"tf.pad({x}, {[[0, 0], *([g.randint(0, 2), g.randint(0, 2)] for _ in extent), [0, 0]]})"
    source = source if g.chance(0.2) else x
    if "VALID" in padding:
        source = f"at_least({source}, {', '.join(str((size - 1) * rate + 1) for size in window)})"
    if kind == "depthwise":
        multiplier = g.choice([1, 1, 2])
        outputs, weights = channels * multiplier, g.weights([*window, channels, multiplier], x, taps)
        code = (
            f"tf.nn.depthwise_conv2d({source}, {weights}, {[1, stride, stride, 1]}, {padding}, dilations={[rate] * 2})"
        )
    elif kind == "transposed":
        grown = (f"{g.size(x, axis)} * {stride}" for axis in (1, 2))
        weights, shape = (
            g.weights([*window, outputs, channels], x, taps * channels),
            [g.size(x, 0), *grown, str(outputs)],
        )
        code = f"tf.nn.conv2d_transpose({x}, {weights}, [{', '.join(shape)}], {stride})"
    else:
        groups = g.choice([n for n in (1, 2, 3, 4) if channels % n == 0]) if kind == "grouped" else 1
        outputs *= groups
        weights = g.weights([*window, channels // groups, outputs], x, taps * channels)
        code = f"tf.nn.convolution({source}, {weights}, {stride}, {padding}, dilations={rate})"
    return g.finish(code, outputs, x)


@draft(4)
def resampling(g):
    x = g.pick("float32", [4], filled=True)
    window, strides = [g.randint(1, 3) for _ in "hw"], [g.randint(1, 2) for _ in "hw"]
    size = g.choice([f"tf.shape({x})[1:3] * 2", [g.choice(SIZES) for _ in "hw"]])
    forms = [
        f"tf.nn.{g.choice(['max', 'avg'])}_pool2d({x}, {window}, {strides}, 'SAME')",
        f"tf.nn.{g.choice(['max', 'avg'])}_pool2d(at_least({x}, *{window}), {window}, {strides}, 'VALID')",
        f"tf.image.resize({x}, {size}, {g.choice(['nearest', 'bilinear'])!r})",
        f"{x} * tf.sigmoid(tf.reduce_mean({x}, [1, 2], True))",
        f"tf.nn.{g.choice(['space_to_depth', 'depth_to_space'])}({x}, 2)",
    ]
    return g.choice(forms)


@draft(2)
def branch(g):
    x = g.pick("float", range(1, 5))
    number = f"tf.reduce_sum(tf.cast({g.pick('int')}, 'int32')) % 3" if g.chance(0.6) else f"tf.shape({x})[0] % 3"
    bodies = [f"lambda: {g.choice([g.transformed(x, x), g.transformed(x, x), x, f'{x}[1:]'])}" for _ in range(3)]
    if g.chance(0.3):
        return f"tf.switch_case({number}, [{', '.join(bodies)}])"
    return f"tf.cond({number} > 0, {bodies[0]}, {bodies[1]})"


@draft(3)
def repetition(g):
    x = g.pick("float", range(1, 5), filled=True)
    count = g.choice([g.randint(0, 4), f"tf.shape({x})[0] % 4"])
    shape, dtype, step = g.shape(x), g.dtype(x), g.transformed("h", x)
    mix = f"h @ {g.constant(shape[-1:] * 2, x, 0.5 * shape[-1] ** -0.5)}" if len(shape) > 2 else "h * 0.5"
    forms = [
        f"loop({count}, lambda i, h: {step} + tf.cast(i, {dtype!r}) / 8, {x})",
        f"loop({count}, lambda i, h: tf.cond(i % 2 > 0, lambda: {step}, lambda: -h), {x})",
        f"loop({count}, lambda i, h: loop(i, lambda j, h: {step}, h), {x})",
        f"loop({count}, lambda i, h: tf.concat([h, tf.tanh(h[-1:])], 0), {x})",
        f"loop(tf.shape({x})[0], lambda i, h: h * 0.5 + {x}[i], {x}[0])",
        f"scan(lambda h, row: tf.tanh({mix} + row), {x}, {g.chance(0.3)})",
        f"scan(lambda h, row: tf.sigmoid(row) * h + tf.tanh({mix} + row) / 4, {x})",
        f"tf.map_fn(lambda row: {g.choice(FUNCTIONS).format('row')} - tf.reduce_max(row), {x})",
    ]
    return g.choice(forms)
