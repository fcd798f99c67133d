"""Tensors: their creation, operators and functions."""

from distal_legate.tensor.tensor import Tensor

__all__ = ["Tensor"]
