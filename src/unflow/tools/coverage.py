"""Which TensorFlow ops unflow runs."""

from typing import Any

from unflow.graph import registry
from unflow.ops.registry import rules
from unflow.transforms.control_flow import V1_OPS


def supported_ops() -> dict[str, dict[str, Any]]:
    """By name: the op's family, its ports, and the values that are supported where not all are."""
    ops = {}
    for name in sorted({*rules(), *V1_OPS}):
        rule, signature = rules().get(name), registry.lookup(name)
        if signature is not None:
            choices = {attr: sorted(map(str, values)) for attr, values in rule.choices.items()} if rule else {}
            ops[name] = {
                "family": rule.function.__module__.rpartition(".")[2] if rule else "control",
                "inputs": [port.name for port in signature.inputs],
                "outputs": [port.name for port in signature.outputs],
                "supported_values": {attr: values for attr, values in choices.items() if attr in signature.attrs},
            }
    return ops
