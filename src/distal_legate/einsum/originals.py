"""NumPy's own functions, bound at import, since a program may later put ours in their place."""

from numpy import einsum, einsum_path, matmul, tensordot, transpose

__all__ = ["einsum", "einsum_path", "matmul", "tensordot", "transpose"]
