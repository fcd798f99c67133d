"""A factorisation that is ready to be routed."""

import math
from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from distal_legate.linalg.grid.choice import Grid
from distal_legate.notation.dtypes import DType
from distal_legate.tensor.tensor import Tensor

#: The shape and the type of an operand or a result of one problem.
Form: TypeAlias = tuple[tuple[int, ...], DType]


class Call(NamedTuple):
    """A factorisation with its arguments. Both functions take the options, operands and results."""

    on_point: Callable[..., None]
    #: It takes a site first, and tensors that are not stacks. With None, there is no such method.
    on_grid: Callable[..., None] | None
    options: tuple[Hashable, ...]
    operands: tuple[Any, ...]
    given: tuple[Form, ...]
    results: tuple[Form, ...]
    grid: Grid | None
    #: Only a grid can do without.
    pivots: bool = True

    @property
    def stack(self) -> tuple[int, ...]:
        if len(self.operands) == 1:
            return self.operands[0].shape[:-2]
        pairs = zip(self.operands, self.given, strict=True)
        stacks = [x.shape[: x.ndim - len(core)] for x, (core, _) in pairs]
        return np.broadcast_shapes(*stacks) if any(stacks) else ()

    @property
    def largest(self) -> int:
        """The bytes of the largest operand or result of one problem."""
        return max([math.prod(x) * dtype.itemsize for x, dtype in self.given + self.results])

    @property
    def homes(self) -> list[Any]:
        """The distributions of the operands."""
        own = [x.signature.base.distribution for x in self.operands if isinstance(x, Tensor)]
        return [one for one in own if one]


@lru_cache(maxsize=512)
def bytes_of(forms: tuple[Form, ...]) -> int:
    return sum(math.prod(shape) * dtype.itemsize for shape, dtype in forms)
