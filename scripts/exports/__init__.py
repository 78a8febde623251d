"""Exports TensorFlow's and Keras's public API as SavedModels, and runs each on unflow."""
