"""The formats that `convert` writes."""

# The formats that are not TensorFlow's. Each module has
#   convert(frontend, signature, path, shapes, **options) -> None, which writes the file,
#   obstacles(frontend, signature) -> list[str], every reason why it could not, for `unflow check --target`, and
#   blocked_origins(frontend, signature) -> list[Origin], the nodes behind these reasons, for `--split`.
EXPORTERS = {"onnx": "unflow.tools.onnx_export", "stablehlo": "unflow.tools.to_stablehlo"}
GRAPH_FORMATS = ("frozen", "pbtxt", "savedmodel", "mlir")
