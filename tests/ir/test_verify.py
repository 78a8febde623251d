import pytest

from unflow.core.dtypes import BOOL, FLOAT32, INT32
from unflow.ir import dims
from unflow.ir import primitives as p
from unflow.ir.builder import Builder
from unflow.ir.nodes import Function, Node
from unflow.ir.types import TensorType
from unflow.ir.verify import MalformedIR, verify

VECTOR = TensorType(FLOAT32, (3,))


def branching():
    """A builder, the result of a branch, and a value that only one of its regions has."""
    b = Builder()
    x, flag = b.parameter(VECTOR), b.parameter(TensorType(BOOL, ()))
    regions = []
    for op in ("exp", "neg"):
        with b.region() as scope:
            inner = b.map(op, x)
        regions.append(scope.finish([inner]))
    return b, b.emit_all(p.If((VECTOR,)), flag, regions=regions)[0], inner


def test_a_region_may_read_the_values_around_it():
    b, result, _ = branching()
    function = b.finish([result])
    verify(function)
    assert function.nodes[0].regions[0].captures == function.parameters[:1]


def test_a_value_does_not_leave_its_region():
    b, result, inner = branching()
    with pytest.raises(MalformedIR, match="not defined"):
        verify(b.finish([result + inner]))


def test_nodes_must_come_after_their_operands():
    b = Builder()
    function = b.finish([-(b.parameter(VECTOR) + 1)])
    with pytest.raises(MalformedIR, match="not defined before"):
        verify(Function(function.parameters, function.binds, function.nodes[::-1], function.results))


def test_a_symbol_must_be_defined():
    b = Builder()
    with pytest.raises(MalformedIR, match="undefined symbols"):
        verify(b.finish([b.iota(dims.symbol())]))


@pytest.mark.parametrize("wrong", [TensorType(INT32, (3,)), TensorType(FLOAT32, (4,)), TensorType(FLOAT32, (3, 1))])
def test_a_result_has_the_type_that_its_operands_give(wrong):
    b = Builder()
    results = b.append(Node(p.Elementwise("neg"), (b.parameter(VECTOR),), (), None), (wrong,), frozenset())
    with pytest.raises(MalformedIR, match="is typed"):
        verify(b.finish(results))
