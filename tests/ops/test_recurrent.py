import numpy as np
import tensorflow as tf
import tf_keras

from tests.oracle import case, const, floats, raw, table

UNITS, INPUTS = 3, 2
X, H, CELL = floats(4, 2, INPUTS), floats(2, UNITS), floats(2, UNITS, seed=1)
LSTM = {"cs_prev": CELL, "h_prev": H, "w": floats(5, 12), "b": floats(12)} | {
    name: floats(UNITS, seed=seed) for seed, name in enumerate(["wci", "wcf", "wco"])
}
GRU = {"h_prev": H, "w_ru": floats(5, 6), "w_c": floats(5, 3), "b_ru": floats(6), "b_c": floats(3)}

test_blocks = table(
    case(raw.LSTMBlockCell, x=X[0], **LSTM),
    case(raw.LSTMBlockCell, x=X[0], **LSTM, use_peephole=True, cell_clip=0.5),
    case(raw.BlockLSTM, seq_len_max=4, x=X, **LSTM, use_peephole=True),
    case(raw.BlockLSTMV2, seq_len_max=4, x=X, **LSTM),
    case(lambda **operands: raw.BlockLSTM(**operands)[1::5], seq_len_max=np.int64(2), x=X, **LSTM),
    case(raw.BlockLSTM, seq_len_max=4, x=floats(4, 2, 3), **LSTM).failing(),
    case(raw.GRUBlockCell, x=X[0], **GRU),
    case(raw.GRUBlockCell, x=X[0, :1], **GRU).failing(),
    may_defer=False,
)


def cudnn(op, mode, layers=1, ways=1, lengths=None, pack=raw.CudnnRNNCanonicalToParams):
    """TensorFlow has these ops only for GPUs, so Keras's own cells give the expected results."""
    gates, count = {"lstm": 4, "gru": 3}.get(mode, 1), layers * ways
    attrs = {"rnn_mode": mode, "direction": ["unidirectional", "bidirectional"][ways - 1]}
    matrices = [
        floats(gates, UNITS, width, seed=2 * number + part) / 2
        for number in range(count)
        for part, width in enumerate([INPUTS if number < ways else ways * UNITS, UNITS])
    ]
    biases = floats(count, 2, gates, UNITS)

    def packed(x, h, cell):
        weights = [gate for matrix in matrices for gate in matrix]
        sizes = {"num_layers": layers, "num_units": UNITS, "input_size": INPUTS}
        params = pack(weights=weights, biases=list(biases.reshape(-1, UNITS)), **sizes, **attrs)
        size = raw.CudnnRNNParamsSize(T=tf.float32, S=tf.int32, **sizes, **attrs)
        more = {} if lengths is None else {"sequence_lengths": lengths}
        outputs = op(input=x, input_h=h, input_c=cell, params=params, **attrs, **more)
        return outputs[: 2 + (mode == "lstm")], size

    def layer(number, x, state):
        order = [1, 0, 2] if mode == "gru" else slice(None)
        kernel, recurrent = (matrices[2 * number + part][order].reshape(gates * UNITS, -1).T for part in (0, 1))
        bias = biases[number][:, order].reshape(2, -1)
        given = {
            "kernel_initializer": tf.constant_initializer(kernel),
            "recurrent_initializer": tf.constant_initializer(recurrent),
            "bias_initializer": tf.constant_initializer(bias if mode == "gru" else bias.sum(0)),
        }
        kind = {"lstm": tf_keras.layers.LSTMCell, "gru": tf_keras.layers.GRUCell}.get(
            mode, tf_keras.layers.SimpleRNNCell
        )
        given |= {"lstm": {"unit_forget_bias": False}, "rnn_relu": {"activation": "relu"}}.get(mode, {})
        cell, outputs = kind(UNITS, **given), {}
        for time in range(len(X))[:: -1 if number % ways else 1]:
            running = (time < np.array(lengths or [len(X)] * 2))[:, None]
            output, new = cell(tf.ensure_shape(x[time], [None, len(kernel)]), state)
            state = [tf.where(running, *pair) for pair in zip(tf.nest.flatten(new), state)]
            outputs[time] = tf.where(running, output, 0)
        return tf.stack([outputs[time] for time in range(len(X))]), state

    def with_keras(x, h, cell):
        states = []
        for first in range(0, count, ways):
            results = [layer(n, x, [h[n], cell[n]][: 1 + (mode == "lstm")]) for n in range(first, first + ways)]
            x = tf.concat([output for output, _ in results], 2)
            states += [state for _, state in results]
        return x, [tf.stack(part) for part in zip(*states)], sum(matrix.size for matrix in matrices) + biases.size

    return case(packed, X, floats(count, 2, UNITS), const(floats(count, 2, UNITS, seed=1))).like(with_keras)


test_cudnn = table(
    cudnn(raw.CudnnRNN, "lstm", 2, 2),
    cudnn(raw.CudnnRNNV2, "gru", 2),
    cudnn(raw.CudnnRNN, "rnn_relu", pack=raw.CudnnRNNCanonicalToParamsV2),
    cudnn(raw.CudnnRNNV3, "rnn_tanh", 1, 2, [4, 2]),
)
