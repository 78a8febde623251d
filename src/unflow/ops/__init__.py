"""One lowering for each TensorFlow op, by family."""
