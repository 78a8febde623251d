"""XLA's operations in terms of the IR, shared by StableHLO modules and TensorFlow's `Xla` ops."""
