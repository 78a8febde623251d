"""IR to IR. Nothing here knows TensorFlow."""
