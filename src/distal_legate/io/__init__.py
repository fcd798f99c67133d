"""Tensors in files."""

from distal_legate.io.npy import read, write

__all__ = ["read", "write"]
