"""Tensors: their creation, operators and functions."""

from distal_legate.tensor import indirect  # noqa: F401 (it makes its class known)
from distal_legate.tensor.tensor import Tensor

__all__ = ["Tensor"]
