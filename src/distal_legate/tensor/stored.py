"""The array that holds a tensor's values, whatever its kind."""

from typing import Any

from distal_legate.runtime.contents import Contents, is_one_memory
from distal_legate.storage.homes import Home
from distal_legate.storage.sparse.homes import array_home


def stored_values(tensor: Any) -> Contents:
    if not tensor.format:
        return tensor.contents
    values = tensor.contents.values
    if values.nbytes and not values.is_stored:
        values.store(sparse_home(tensor))
    return values


def is_all_here(contents: Contents) -> bool:
    """Whether this process can work on the whole array, with no gathering."""
    return (contents.stays_on_host or is_one_memory()) and not contents.is_shared


def sparse_home(tensor: Any) -> Home:
    """Who owns which of a sparse tensor's values."""
    if tensor.distribution is None:
        return tensor.contents.values.home()
    layout = tensor.distribution.layout
    return array_home(tensor.contents.pattern.summary().owned(layout), None, tensor.nnz, layout)


def is_antisymmetric(tensor: Any) -> bool:
    """Whether each stored value also stands for its negative, and the diagonal for zeros."""
    return any(group.sign < 0 for group in tensor.symmetry)
