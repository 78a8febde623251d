"""Generates machine code through LLVM: fused loops, matrix kernels, and a small machine that sequences them."""
