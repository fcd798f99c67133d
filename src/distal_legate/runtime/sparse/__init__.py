"""Sparse tensors' contents: how they are built, where they lie, and how they are read there."""

from distal_legate.runtime.sparse.contents import SparseContents
from distal_legate.runtime.sparse.pattern import Pattern
from distal_legate.runtime.sparse.vectors import Borrowed, Vector

__all__ = ["Borrowed", "Pattern", "SparseContents", "Vector"]
