import pytest

from tests.oracle import BACKENDS
from tests.random_graphs.graphs import Evaluation, Graph, Input, Step, Unfit
from tests.random_graphs.steps import draw
from unflow.kernels.elementwise import FUNCTIONS


@pytest.mark.parametrize("seed", [*range(60), 83, 618, 1515])  # the last ones found faults
def test_a_random_graph_agrees_with_tensorflow(seed):
    graph, evaluation = draw(seed)
    print(graph)
    graph.check(BACKENDS, evaluation)


def test_a_seed_always_gives_the_same_graph():
    assert draw(3)[0] == draw(3)[0] != draw(4)[0]


def test_a_fault_is_found_and_narrowed_to_its_step(monkeypatch):
    monkeypatch.setitem(FUNCTIONS, "sin", FUNCTIONS["tanh"])
    steps = {"v1": Step("v0 * 2"), "v2": Step("tf.sin(v1)"), "v3": Step("v2 + v0")}
    graph = Graph({"v0": Input(0, (2, 3), "float32", (None, 3)), **steps}, ("v3",), {})
    with pytest.raises(AssertionError):
        graph.check(["numpy"])
    assert [line for line in graph.shrunk(["numpy"]).lines.values() if isinstance(line, Step)] == [steps["v2"]]


def test_a_step_that_hangs_on_rounding_is_not_drawn():
    lines = {"v0": Input(0, (3,), "float32", (3,)), "v1": Step("v0 / 3 * 3"), "v2": Step("v1 > v0", "sharp")}
    with pytest.raises(Unfit):
        Evaluation(lines)
