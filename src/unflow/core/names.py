"""Names that several layers must agree on."""

BACKENDS = ("native", "numpy", "onnxruntime", "xla")
DEFAULT_SIGNATURE = "serving_default"
