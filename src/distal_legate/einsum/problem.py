"""An einsum with NumPy's conveniences resolved: what the front end hands to the compiler."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Problem:
    """Labels are numbers from 0, and every axis with a label has that label's size.

    So an axis of size 1 that broadcasts has a label of its own, which is summed. A label may
    repeat in an input (a diagonal) but not in the output. One that only the output has broadcasts.
    """

    inputs: tuple[tuple[int, ...], ...]
    output: tuple[int, ...]
    sizes: tuple[int, ...]
    #: What to call each label when it is shown: the user's letter, where there is one.
    names: tuple[str, ...]
    #: The type in which products and sums are taken.
    dtype: np.dtype[Any]
    #: opt_einsum's form: each entry pops those operands and appends their product. Never empty.
    path: tuple[tuple[int, ...], ...]
    #: If not, the order of sparse operands is chosen again, from their patterns.
    is_path_given: bool

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash((self.inputs, self.output, self.sizes, self.dtype, self.path))
