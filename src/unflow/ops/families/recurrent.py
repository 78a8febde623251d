"""Recurrent cells and whole layers: the block LSTM and GRU ops, and cuDNN's."""

from collections.abc import Callable, Sequence
from typing import Any

from unflow.core import dtypes
from unflow.core.dtypes import DType
from unflow.ir import primitives as p
from unflow.ir.dims import Size
from unflow.ir.nodes import Value
from unflow.ops.lowering import Lowering
from unflow.ops.registry import lowers

# From the step's number, the state and a row, to the new state and the step's outputs.
Step = Callable[[Value, Sequence[Value], Value], tuple[Sequence[Value], Sequence[Value]]]

CUDNN_GATES = {"rnn_relu": 1, "rnn_tanh": 1, "gru": 3, "lstm": 4}
CUDNN: dict[str, Any] = {
    "rnn_mode": CUDNN_GATES,
    "input_mode": {"linear_input"},
    "direction": {"unidirectional", "bidirectional"},
    "ignores": ["seed", "seed2", "dropout"],
}


def scan(b: Lowering, state: Sequence[Value], rows: Value, step: Step) -> tuple[Sequence[Value], Sequence[Value]]:
    """The last state, and the outputs of all steps."""
    with b.region() as scope:
        number = b.parameter(b.const(0, dtypes.INT32).type)
        carried = [b.parameter(value.type) for value in state]
        carried_on, outputs = step(number, carried, b.parameter(rows.tensor_type.with_shape(rows.shape[1:])))
        region = scope.finish([*(b.reshape(new, old.shape) for new, old in zip(carried_on, state)), *outputs])
    stacked = [output.tensor_type.with_shape((rows.shape[0], *output.shape)) for output in outputs]
    types = (*(value.type for value in state), *stacked)
    results = b.emit_all(p.Scan(types, rows.shape[0], len(state)), *state, rows, regions=[region])
    return results[: len(state)], results[len(state) :]


def _sigmoid(b: Lowering, x: Value) -> Value:
    return b.map("sigmoid", x)


@lowers("LSTMBlockCell", "BlockLSTM", "BlockLSTMV2")
def block_lstm(
    b: Lowering, *operands: Value, op: str, cell_clip: float, use_peephole: bool, forget_bias: float = 0
) -> Sequence[Value]:
    """The outputs are the input gate, the cell, the forget and output gates, the cell's input and output, and h."""
    *limit, x, cell, h, weights, input_peep, forget_peep, output_peep, bias = operands
    x, weights = b.with_rank(x, 2 + len(limit)), b.with_rank(weights, 2)
    units = weights.shape[1] // 4
    cell, h = (b.with_shape(state, (x.shape[-2], units)) for state in (cell, h))
    from_x, from_h = b.split(b.with_shape(weights, (None, 4 * units)), 0, [weights.shape[0] - units, units])
    driven = x @ from_x + b.with_shape(bias, [4 * units])

    def step(cell: Value, h: Value, drive: Value) -> list[Value]:
        gates = dict(zip("ifco" if op.endswith("V2") else "icfo", b.split(drive + h @ from_h, 1, [units] * 4)))

        def gate(name: str, state: Value, peep: Value) -> Value:
            return _sigmoid(b, gates[name] + state * b.with_shape(peep, [units]) if use_peephole else gates[name])

        gates["f"] += forget_bias
        admit, keep, candidate = gate("i", cell, input_peep), gate("f", cell, forget_peep), b.map("tanh", gates["c"])
        cell = admit * candidate + keep * cell
        cell = b.clip(cell, -cell_clip, cell_clip) if cell_clip > 0 else cell
        show, squashed = gate("o", cell, output_peep), b.map("tanh", cell)
        return [admit, cell, keep, show, candidate, squashed, show * squashed]

    def advance(_: Value, state: Sequence[Value], drive: Value) -> tuple[list[Value], list[Value]]:
        outputs = step(state[0], state[1], drive)
        return [outputs[1], outputs[-1]], outputs

    if not limit:
        return step(cell, h, driven)
    steps = b.dim(b.with_rank(limit[0], 0))
    _, outputs = scan(b, [cell, h], b.slice_axis(driven, 0, 0, steps), advance)
    padded = [b.pad(output, [(0, x.shape[0] - steps), (0, 0), (0, 0)]) for output in outputs]
    return [b.reshape(output, (x.shape[0], *cell.shape)) for output in padded]


@lowers("GRUBlockCell")
def gru_block_cell(
    b: Lowering, x: Value, h: Value, gate_weights: Value, weights: Value, gate_bias: Value, bias: Value
) -> list[Value]:
    x, weights = b.with_rank(x, 2), b.with_rank(weights, 2)
    units = weights.shape[1]
    h = b.with_shape(h, (x.shape[0], units))
    gates = b.concat([x, h], 1) @ b.with_rank(gate_weights, 2) + b.with_shape(gate_bias, [2 * units])
    reset, update = b.split(_sigmoid(b, gates), 1, [units] * 2)
    candidate = b.map("tanh", b.concat([x, h * reset], 1) @ weights + b.with_shape(bias, [units]))
    return [reset, update, candidate, update * (h - candidate) + candidate]


@lowers("CudnnRNNCanonicalToParams", "CudnnRNNCanonicalToParamsV2", **CUDNN)
def cudnn_pack(
    b: Lowering, layers: Value, units: Value, inputs: Value, weights: Sequence[Value], biases: Sequence[Value]
) -> Value:
    return b.concat([b.reshape(part, [part.size]) for part in (*weights, *biases)], 0)


@lowers("CudnnRNNParamsSize", **CUDNN)
def cudnn_size(b: Lowering, *sizes: Value, rnn_mode: str, direction: str, S: DType) -> Value:
    layers, units, inputs = map(b.dim, sizes)
    ways = 2 if direction == "bidirectional" else 1
    columns = inputs + (layers - 1) * ways * units + layers * (units + 2)
    return b.from_dims(ways * CUDNN_GATES[rnn_mode] * units * columns, S)


@lowers("CudnnRNN", "CudnnRNNV2", "CudnnRNNV3", **CUDNN)
def cudnn_rnn(
    b: Lowering, x: Value, h: Value, cell: Value, packed: Value, *lengths: Value,
    op: str, rnn_mode: str, direction: str, is_training: bool, dropout: float, time_major: bool = True,
) -> list[Value]:  # fmt: skip
    """`packed` holds the input and recurrent matrices of each layer and direction, then two biases for each."""
    order = (0, 1, 2) if time_major else (1, 0, 2)
    x, h = (b.transpose(b.with_rank(operand, 3), order) for operand in (x, h))
    h = b.with_shape(h, (None, x.shape[1], None))
    initial = [h, b.with_shape(b.transpose(b.with_rank(cell, 3), order), h.shape)] if rnn_mode == "lstm" else [h]
    ways, count, units = 2 if direction == "bidirectional" else 1, int(h.shape[0]), h.shape[2]
    b.require(count > 0 and count % ways == 0, "a state of shape {} does not fit a {} network", h.shape, direction)
    b.require(not is_training or not dropout or count == ways, "dropout while training is not supported")
    rows = CUDNN_GATES[rnn_mode] * units
    widths: list[Size] = [width for n in range(count) for width in (x.shape[2] if n < ways else ways * units, units)]
    parts = b.split(b.with_rank(packed, 1), 0, [*(rows * width for width in widths), *[rows] * (2 * count)])
    matrices = [b.transpose(b.reshape(part, (rows, width)), (1, 0)) for part, width in zip(parts, widths)]
    biases = parts[len(widths) :]
    running = None
    if lengths:
        ends = b.checked(b.with_shape(lengths[0], [x.shape[1]]), x.shape[0] + 1, "sequence length")
        running = b.expand(ends, 1)
    finals = []
    for layer in range(0, count, ways):
        outputs = []
        for number in range(layer, layer + ways):
            driven = x @ matrices[2 * number] + biases[2 * number]
            state = [b.pick(part, 0, number) for part in initial]
            recurrent = matrices[2 * number + 1], biases[2 * number + 1]
            final, output = _cudnn_direction(b, rnn_mode, driven, state, recurrent, running, backward=number > layer)
            finals.append(final)
            outputs.append(output)
        x = b.concat(outputs, 2)
    results = [b.transpose(result, order) for result in (x, *map(b.stack, zip(*finals)))]
    results += [b.zeros((), x.dtype)] * (3 - len(results)) + [b.zeros((0,), x.dtype)]
    return results if op == "CudnnRNN" else [*results, b.zeros((0,), dtypes.INT8)]


def _cudnn_direction(
    b: Lowering, mode: str, driven: Value, state: Sequence[Value], recurrent: tuple[Value, Value],
    lengths: Value | None, backward: bool,
) -> tuple[Sequence[Value], Value]:  # fmt: skip
    """Past its length a sequence keeps its state and gives zeros, so going backward it starts at its own end."""

    def step(number: Value, state: Sequence[Value], drive: Value) -> tuple[list[Value], list[Value]]:
        new = _cudnn_cell(b, mode, drive, state[0] @ recurrent[0] + recurrent[1], state)
        if lengths is None:
            return new, new[:1]
        running = (driven.shape[0] - 1 - number if backward else number) < lengths
        return [b.select(running, *pair) for pair in zip(new, state)], [b.select(running, new[0], 0)]

    final, (output,) = scan(b, state, b.reverse(driven, 0) if backward else driven, step)
    return final, b.reverse(output, 0) if backward else output


def _cudnn_cell(b: Lowering, mode: str, drive: Value, echo: Value, state: Sequence[Value]) -> list[Value]:
    sizes = [state[0].shape[1]] * CUDNN_GATES[mode]
    if mode == "lstm":
        admit, keep, candidate, show = b.split(drive + echo, 1, sizes)
        cell = _sigmoid(b, keep) * state[1] + _sigmoid(b, admit) * b.map("tanh", candidate)
        return [_sigmoid(b, show) * b.map("tanh", cell), cell]
    if mode == "gru":
        (*drives, own), (*echoes, remembered) = b.split(drive, 1, sizes), b.split(echo, 1, sizes)
        reset, update = (_sigmoid(b, first + second) for first, second in zip(drives, echoes))
        return [update * state[0] + (1 - update) * b.map("tanh", own + reset * remembered)]
    return [b.maximum(drive + echo, 0) if mode == "rnn_relu" else b.map("tanh", drive + echo)]
