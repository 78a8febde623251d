"""Every op that has a lowering is compared with TensorFlow somewhere."""

import importlib
from pathlib import Path

from tests import oracle
from unflow.ops.registry import rules

TESTS = Path(oracle.__file__).parent
RAW_OPS = {getattr(function, "__name__", None): name for name, function in vars(oracle.raw).items()}


def ops_in(row):
    if (name := RAW_OPS.get(row.name)) and row.function is getattr(oracle.raw, name):
        return {name}
    graph = oracle.Traced(row).graph.as_graph_def()
    return {node.op for nodes in (graph.node, *(f.node_def for f in graph.library.function)) for node in nodes}


def test_every_op_has_a_case():
    for path in TESTS.rglob("test_*.py"):
        if "oracle" in path.read_text(encoding="utf-8"):
            importlib.import_module(".".join(path.relative_to(TESTS.parent).with_suffix("").parts))
    built_in = {op for op, rule in rules().items() if rule.function.__module__.startswith("unflow.ops.families")}
    covered = oracle.COVERED.union(*(ops_in(row) for row in oracle.CASES if not row.raises))
    assert sorted(built_in - covered) == []
