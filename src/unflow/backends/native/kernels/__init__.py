"""The generators of kernels, one family to a module."""
