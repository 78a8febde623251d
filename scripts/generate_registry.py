"""Write the table of op signatures in unflow.graph and its stubs from the installed TensorFlow."""

from tensorflow.python.client import pywrap_tf_session

from unflow.formats import schema
from unflow.graph import registry
from unflow.graph.constructors import stub_text
from unflow.graph.specs import op_from_specs

# Ops that TensorFlow no longer registers, but that old files contain: inputs, outputs and attributes.
REMOVED = {
    "BoostedTreesBucketize": (
        ["float_values: num_features * float", "bucket_boundaries: num_features * float"],
        ["buckets: num_features * int32"],
        ["num_features: int >= 0"],
    ),
    "LegacyFedInput": ([], ["outputs: output_types"], ["output_types: list(type)", "input_def: string = ''"]),
}


def installed_ops() -> dict[str, schema.Message]:
    buffer = pywrap_tf_session.TF_GetAllOpList()
    ops = schema.OpList.FromString(pywrap_tf_session.TF_GetBuffer(buffer)).op
    for op in ops:
        op.ClearField("summary")
        for part in (op, *op.input_arg, *op.output_arg, *op.attr):
            part.ClearField("description")
        if op.HasField("deprecation"):
            op.deprecation.ClearField("explanation")
    return {op.name: op for op in ops}


def table() -> bytes:
    ops = {name: op_from_specs(name, *specs, stateful=False) for name, specs in REMOVED.items()} | installed_ops()
    return schema.OpList(op=[ops[name] for name in sorted(ops)]).SerializeToString(deterministic=True)


if __name__ == "__main__":
    registry.TABLE.write_bytes(table())
    registry.TABLE.with_name("constructors.pyi").write_text(stub_text())
