"""The ops that are never run, each kind with its reason."""

import re

from unflow.graph import registry
from unflow.ops.registry import refuse

REASONS = {
    r"PyFunc(Stateless)?|EagerPyFunc": "it calls Python code that is not in the model's files",
    r"Save(V2|Slices)?|MergeV2Checkpoints|Sharded(Filename|Filespec)|WriteFile": "a model may not write files",
    r"\w*Summary(V2|Writer|FileWriter|DbWriter)?|ImportEvent": "it records training; a model may not write files",
    r"ReadFile|MatchingFiles|\w+Reader(V2)?|Reader[A-Z]\w+|ImmutableConst|LoadAndRemapMatrix|GenerateVocabRemapping": (
        "a model may not read files while it runs; feed the op's output instead"
    ),
    r"(\w*Queue|Barrier|Stage|Unstage|(Ordered)?Map(Stage|Unstage))\w*|Batch|Unbatch": (
        "a queue is filled by other threads of a training program; feed the op's outputs instead"
    ),
    r"\w*(Iterator|Dataset)\w*": "it belongs to a tf.data input pipeline; feed the iterator's outputs instead",
    r"(Resource)?(Sparse)?Apply(?!Adaptive)[A-Z]\w+|\w*Accumulator\w*|SymbolicGradient": "it only occurs in training",
    r"Collective\w+|Nccl\w+|AllToAll|CrossReplicaSum|Xla(AllReduce|ReduceScatter|Send|Recv)\w*|_?(Host)?(Send|Recv)": (
        "it exchanges tensors with other devices"
    ),
    r"\w*TPU\w*|XlaSparse\w+": "it runs only on a TPU",
    r"Abort": "a model may not end the process",
}

for pattern, reason in REASONS.items():
    refuse(*filter(re.compile(pattern).fullmatch, registry.names()), because=reason)
