"""Whole layers as single functions on a CPU. Their reference twins are their callers' operator-by-operator paths.

Each is a chain of kernels with its backward pass written out. It is recorded once for each shape and then replayed, so
there is next to no Python between kernels, and autograd has no splits, joins or sums to do.
"""

from ssmlab.ops.fused.interface import fuse, is_stock, may_fuse

__all__ = ["fuse", "is_stock", "may_fuse"]
