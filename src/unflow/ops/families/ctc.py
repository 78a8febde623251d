"""Decoders and the loss of connectionist temporal classification."""

from unflow.core.dtypes import INT64
from unflow.ir import dims
from unflow.ir.builder import Result
from unflow.ir.nodes import Value
from unflow.kernels import ctc
from unflow.ops.families.activations import log_softmax
from unflow.ops.lowering import Lowering
from unflow.ops.registry import lowers

SPARSE: list[Result] = [(INT64, [None, 2]), (INT64, [None]), (INT64, [2])]


@lowers("CTCGreedyDecoder")
def greedy(b: Lowering, logits: Value, lengths: Value, *, merge_repeated: bool, blank_index: int) -> tuple[Value, ...]:
    logits, lengths = _operands(b, logits, lengths)
    _, batch, classes = logits.shape
    blank = blank_index + classes if blank_index < 0 else blank_index
    fits = dims.nonnegative(blank) & dims.nonnegative(classes - blank - 1)
    b.require(fits, "blank_index {} is not among {} classes", blank_index, classes)
    results = [*SPARSE, (logits.dtype, [batch, 1])]
    return b.kernel(ctc.greedy, logits, lengths, results=results, merge=merge_repeated, blank=blank)


@lowers("CTCBeamSearchDecoder")
def beam_search(
    b: Lowering, logits: Value, lengths: Value, *, beam_width: int, top_paths: int, merge_repeated: bool
) -> tuple[Value, ...]:
    logits, lengths = _operands(b, logits, lengths)
    b.require(1 <= top_paths <= beam_width, "a beam of width {} cannot give {} paths", beam_width, top_paths)
    results = [*(part for part in SPARSE for _ in range(top_paths)), (logits.dtype, [logits.shape[1], top_paths])]
    odds = log_softmax(b, logits)
    return b.kernel(
        ctc.beam_search, odds, lengths, results=results, width=beam_width, paths=top_paths, merge=merge_repeated
    )


@lowers("CTCLoss")
def loss(
    b: Lowering, logits: Value, places: Value, labels: Value, lengths: Value, *,
    preprocess_collapse_repeated: bool, ctc_merge_repeated: bool, ignore_longer_outputs_than_inputs: bool,
) -> tuple[Value, ...]:  # fmt: skip
    logits, lengths = _operands(b, logits, lengths)
    places = b.with_shape(places, (None, 2))
    return b.kernel(
        ctc.loss, log_softmax(b, logits), places, b.with_shape(labels, places.shape[:1]), lengths,
        results=[(logits.dtype, [logits.shape[1]]), logits.type], collapse=preprocess_collapse_repeated,
        merge=ctc_merge_repeated, skip_long=ignore_longer_outputs_than_inputs,
    )  # fmt: skip


def _operands(b: Lowering, logits: Value, lengths: Value) -> tuple[Value, Value]:
    logits = b.with_rank(logits, 3)
    b.require(dims.nonnegative(logits.size - 1), "the logits {} are empty", logits.shape)
    lengths = b.with_shape(lengths, [logits.shape[1]])
    b.check(lengths <= logits.shape[0], "the sequence lengths {} exceed the logits' time axis", lengths)
    return logits, lengths
