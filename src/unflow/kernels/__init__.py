"""Host kernels: plain functions over NumPy arrays."""
