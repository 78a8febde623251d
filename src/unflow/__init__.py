"""A compiler and runtime for TensorFlow models that needs no TensorFlow."""
