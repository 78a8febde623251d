"""ONNX from the IR: one emitter for exported files and for the clusters of the `onnxruntime` backend."""
