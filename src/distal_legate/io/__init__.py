"""Tensors in files."""

from distal_legate.io.files import read, write

__all__ = ["read", "write"]
