"""Triton kernels, which need no build."""
