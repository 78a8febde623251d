"""Typed SSA with regions and symbolic dims. Nothing here knows TensorFlow."""
