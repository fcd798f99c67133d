"""All that the factorisations ask of CuPy, which calls cuSOLVER. Tests give stand-ins for it."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from typing import Any, NamedTuple

from distal_legate.leaves.gpu.library import Library


class Solvers(NamedTuple):
    library: Library
    #: The module that is like `scipy.linalg`.
    scipy: Any
    #: Inside this, a failure that cuSOLVER reports raises `LinAlgError`. CuPy would ignore it.
    checked: Callable[[], AbstractContextManager[object]]
    #: What is allocated inside this is given back at its end.
    frame: Callable[[], AbstractContextManager[None]] = nullcontext

    @property
    def xp(self) -> Any:
        return self.library.xp


@cache
def of_cupy() -> Solvers:
    import cupyx.scipy.linalg

    from distal_legate.leaves.gpu import cuda

    checked = partial(cupyx.errstate, linalg="raise")
    return Solvers(cuda.library(False), cupyx.scipy.linalg, checked)
