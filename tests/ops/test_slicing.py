import numpy as np
import tensorflow as tf

from tests.oracle import case, floats, ints, raw, strings, table

X = floats(3, 4, 5)
WORDS = strings([["a", "b", ""], ["d", "e", "f"]])

test_joining = table(
    [case(raw.Pack, values=[X, X + 1], axis=axis) for axis in (0, 2, -1)],
    case(raw.Pack, values=[strings("a")]),
    case(raw.Pack, values=[floats(2), floats(3)]).failing(),
    case(raw.ParallelConcat, values=[floats(1, 2), floats(1, 2, seed=1)], shape=[2, 2]).like(
        lambda values, shape: tf.concat(values, 0)
    ),
    case(raw.Unpack, value=X, num=4, axis=-2),
    case(raw.Unpack, value=X, num=2).failing(),
    case(raw.ConcatV2, values=[floats(2, 3), floats(2, 0), floats(2, 1)], axis=-1),
    case(raw.Concat, concat_dim=0, values=[WORDS, WORDS[:1]]),
    [case(raw.ConcatV2, values=[floats(2, 3), other], axis=0).failing() for other in (floats(2, 2), floats(3))],
    case(lambda x, y: raw.ConcatOffset(concat_dim=1, shape=tf.shape_n([x, y, x])), floats(2, 3), floats(2, 1)),
    case(raw.Split, axis=1, value=X, num_split=2),
    case(raw.Split, axis=0, value=X, num_split=2).failing(),
    case(raw.SplitV, value=X, size_splits=[1, -1, 0], axis=-1, num_split=3),
    case(raw.SplitV, value=X, size_splits=np.array([-1, 3]), axis=1, num_split=2),
    [
        case(raw.SplitV, value=X, size_splits=np.array(s), axis=0, num_split=2).failing()
        for s in ([1, 1], [-1, -1], [4, -1])
    ],
    [
        case(raw.Tile, input=floats(2, 1, 3), multiples=multiples)
        for multiples in ([2, 3, 1], [1, 0, 2], np.array([1, 2, 2]))
    ],
    case(raw.Tile, input=WORDS, multiples=[1, 2]),
    [case(raw.Tile, input=floats(2), multiples=np.array(multiples)).failing() for multiples in ([-1], [1, 1])],
    may_defer=False,
)

SLICES = (
    np.s_[1, ::-1, -2:],
    np.s_[..., None, 1:9:2],
    np.s_[None, :, -1],
    np.s_[2:1],
    np.s_[-9:9, 3:0:-2, :-9:-3],
    np.s_[...],
)


def update(x, block, **bounds):
    return raw.TensorStridedSliceUpdate(input=x, value=block, **bounds)


test_cutting = table(
    case(raw.Slice, input=X, begin=[1, 0, 5], size=[-1, 2, 0]),
    case(raw.Slice, input=X, begin=np.array([1, 1, 2]), size=np.array([2, -1, 3])),
    [
        case(raw.Slice, input=floats(3), begin=np.array([b]), size=np.array([s])).failing()
        for b, s in [(2, 2), (4, 0), (-1, 1)]
    ],
    case(lambda x: [x[index] for index in SLICES], X),
    case(lambda x: [x[::-1], x[1:], x[:, 1], x[-1::-2]], floats(0, 2)),
    case(lambda x: [x[1, ::-1], x[0, 1]], WORDS),
    [
        case(lambda x, i, j: [x[i:j], x[i:j:-1], x[i::2], x[:j:-2]], floats(5), np.int32(i), np.int32(j))
        for i, j in [(1, 4), (-2, -9), (9, 0)]
    ],
    [case(lambda x: [x[1:] - x[:-1], x + tf.range(4.0)[: tf.shape(x)[0]]], floats(size)) for size in (0, 1, 4)],
    case(lambda x: x + tf.range(4.0)[: tf.shape(x)[0]], floats(5)).failing(),
    case(lambda x, i: x[:, i], X, np.int32(-4)),
    case(lambda x, step: x[::step], X, np.int32(-2)).deferring(),
    [case(lambda x, i: x[i], X, np.int32(i)).failing() for i in (3, -4)],
    case(lambda x: x[0, 0], floats(3)).failing(),
    case(lambda x, step: x[::step], X, np.int32(0)).failing(),
    case(update, X, floats(2, 5), begin=[1, 2], end=[3, 3], strides=[1, 1], shrink_axis_mask=2),
    case(update, X, floats(2, 2, 5), begin=[0, 3], end=[0, 0], strides=[2, -2], end_mask=1),
    case(update, X, floats(5), begin=[1], end=[3], strides=[1]),
    case(update, X, floats(3), begin=[1], end=[3], strides=[1]).failing(),
    case(lambda x: [tf.gradients(x[index] ** 2, x) for index in SLICES], X),
    may_defer=False,
)

test_padding = table(
    case(raw.Pad, input=floats(2, 3), paddings=[[1, 0], [2, 3]]),
    case(raw.Pad, input=WORDS, paddings=np.array([[0, 1], [1, 0]])),
    case(raw.PadV2, input=ints(0, 2), paddings=[[1, 1], [0, 1]], constant_values=np.int32(-7)),
    [case(raw.Pad, input=floats(2), paddings=np.array(pads)).failing() for pads in ([[-1, 0]], [[0, 0], [0, 0]])],
    [
        case(op, input=floats(7, 5), paddings=pads, mode=mode)
        for op in (raw.MirrorPad, raw.MirrorPadGrad)
        for mode in ("REFLECT", "SYMMETRIC")
        for pads in ([[2, 1], [0, 2]], np.array([[0, 0], [1, 1]], np.int32))
    ],
    case(raw.MirrorPad, input=ints(3), paddings=[[3, 3]], mode="SYMMETRIC"),
    case(raw.MirrorPad, input=ints(3), paddings=[[3, 0]], mode="REFLECT").failing(),
    may_defer=False,
)

test_reordering = table(
    case(raw.ReverseV2, tensor=X, axis=[0, -1]),
    case(raw.ReverseV2, tensor=floats(0, 2), axis=[0, 1]),
    case(raw.ReverseV2, tensor=X, axis=[0, -3]).failing(),
    case(raw.Reverse, tensor=WORDS, dims=[False, True]),
    case(raw.ReverseSequence, input=X, seq_lengths=np.array([4, 0, 2]), seq_dim=1),
    case(raw.ReverseSequence, input=X, seq_lengths=ints(5, high=4), seq_dim=0, batch_dim=2),
    [case(raw.ReverseSequence, input=X, seq_lengths=np.array([n, 0, 2]), seq_dim=1).failing() for n in (5, -1)],
    case(raw.Roll, input=X, shift=[1, -7, 2], axis=[0, -1, 0]),
    case(raw.Roll, input=X, shift=np.int32(-1), axis=1),
    case(raw.Roll, input=floats(0, 2), shift=3, axis=0),
    may_defer=False,
)

test_blocks = table(
    case(raw.SpaceToDepth, input=floats(2, 4, 6, 3), block_size=2),
    case(raw.SpaceToDepth, input=floats(1, 3, 4, 1), block_size=2).failing(),
    case(raw.DepthToSpace, input=ints(2, 1, 2, 18), block_size=3),
    case(raw.DepthToSpace, input=floats(1, 2, 2, 6), block_size=2).failing(),
    [
        case(op, input=floats(2, 8, 4, 2), block_size=2, data_format="NCHW").like(
            lambda input, op=op, **_: tf.transpose(
                op(input=tf.transpose(input, [0, 2, 3, 1]), block_size=2), [0, 3, 1, 2]
            )
        )
        for op in (raw.SpaceToDepth, raw.DepthToSpace)
    ],
    case(raw.SpaceToBatchND, input=floats(2, 3, 5, 2), block_shape=[2, 3], paddings=np.array([[1, 0], [0, 1]])),
    case(raw.SpaceToBatchND, input=floats(2, 4, 3), block_shape=[2], paddings=[[0, 0]]),
    case(raw.SpaceToBatchND, input=floats(2, 5, 3), block_shape=[2], paddings=[[0, 0]]).failing(),
    case(raw.BatchToSpaceND, input=floats(12, 2, 3, 1), block_shape=[2, 3], crops=np.array([[1, 0], [2, 1]])),
    case(raw.BatchToSpaceND, input=floats(3, 2), block_shape=[2], crops=[[0, 0]]).failing(),
    case(raw.SpaceToBatch, input=floats(1, 3, 4, 2), paddings=[[1, 0], [0, 2]], block_size=2),
    case(raw.BatchToSpace, input=floats(8, 1, 2, 2), crops=[[1, 0], [0, 2]], block_size=2),
    may_defer=False,
)
