import numpy as np

from tests.oracle import case, floats, raw, table

SCORES = {"inputs": floats(12, 3, 4), "sequence_length": np.int32([12, 0, 7])}
PLACES = np.int64([[0, 0], [0, 1], [0, 2], [1, 0], [2, 0], [2, 1]])


def loss(labels=(1, 1, 2, 0, 2, 0), lengths=(12, 1, 7), **attrs):
    operands = SCORES | {"sequence_length": np.int32(lengths)}
    return case(raw.CTCLoss, labels_indices=PLACES, labels_values=np.int32(labels), **operands, **attrs).within(1e-4)


test_decoders = table(
    case(raw.CTCGreedyDecoder, **SCORES),
    case(raw.CTCGreedyDecoder, **SCORES, merge_repeated=True, blank_index=0),
    case(raw.CTCGreedyDecoder, inputs=floats(2, 1, 3), sequence_length=np.int32([3])).failing(),
    case(raw.CTCBeamSearchDecoder, **SCORES, beam_width=2, top_paths=1),
    case(
        raw.CTCBeamSearchDecoder,
        inputs=floats(30, 4, 6),
        sequence_length=[30, 9, 4, 25],
        beam_width=7,
        top_paths=3,
        merge_repeated=False,
    ),
    case(raw.CTCBeamSearchDecoder, **SCORES, beam_width=5, top_paths=2).failing(),
    may_defer=False,
)

test_loss = table(
    loss(),
    loss(ctc_merge_repeated=False),
    loss(preprocess_collapse_repeated=True),
    loss(labels=(1, 2, 3, 0, 2, 3)),
    loss(lengths=(2, 0, 7), ignore_longer_outputs_than_inputs=True),
    loss(lengths=(3, 1, 7)),
    loss(lengths=(2, 1, 7)).failing(),
    loss(labels=(3, 1, 2, 0, 2, 0)).failing(),
    may_defer=False,
)
