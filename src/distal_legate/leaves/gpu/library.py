"""All that the GPU leaves ask of CuPy and of NVIDIA's libraries. Tests give stand-ins for it."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, TypeAlias

#: An array's labels, shape and strides.
Layout: TypeAlias = tuple[tuple[Hashable, ...], tuple[int, ...], tuple[int, ...]]


class Library(NamedTuple):
    #: The module, such as `cupy`.
    xp: Any
    address: Callable[[Any], int]
    #: `gemm(arguments, alpha, beta, c, a, b)`, on NumPy scalars and the matrices' addresses.
    gemm: Callable[[Any, Any, Any, int, int, int], None]
    #: Inside this, what the library allocates by itself comes from an algebra's workspace.
    allocating_from: Callable[[Any], AbstractContextManager[object]]
    #: `run_kernel(text, threads, arguments)` starts the function `entry` of a CUDA source, whose
    #: one parameter is the structure in a NumPy array.
    run_kernel: Callable[[str, int, Any], None]
    #: `contract(layouts, alpha, beta, addresses, workspace, its size)` is a product of any layouts,
    #: the result's first. It gives False, with nothing done, for one that it cannot take.
    contract: Callable[[tuple[Layout, ...], Any, Any, Sequence[int], int, int], bool] | None = None
