"""Settings that change how a call runs, and its answer only in the rounding."""

import ctypes
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from numbers import Real
from typing import Any, NamedTuple

_VARIABLE = "DISTAL_DELEGATE_BELOW"
_ENCODED = _VARIABLE.encode()
#: Every operation reads variables, and `os.environ` takes six times as long to find one unset.
getenv = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.c_char_p)(("getenv", ctypes.PyDLL(None)))


class Settings(NamedTuple):
    delegate_below: float | None = None
    tf32: bool = False


#: Recorded work runs under the settings that it was recorded with.
chosen: ContextVar[Settings] = ContextVar("settings", default=Settings())  # noqa: B039 (it is frozen)
#: It acts at the call, so it is no setting of recorded work.
gather_policy: ContextVar[str] = ContextVar("gather", default="warn")


@contextmanager
def options(
    *, delegate_below: float | None = None, tf32: bool | None = None, gather: str | None = None
) -> Iterator[None]:
    """Change settings inside a `with` block, for this thread or asyncio task alone.

    Args:
        delegate_below: Calls with less work than this many flops go to NumPy, if their operands are
            arrays or small tensors. 0 sends everything that Legate can hold through the compiler,
            and makes even small tensors stores, on which tasks are launched.
        tf32: Whether the GEMMs of float32 and complex64 that are launched on GPUs may round their
            factors to TF32's 10 bits of fraction.
        gather: What happens when a call must copy a tensor whole to the host, and the tensor is
            over 1 MiB or has a distribution: "allow", "warn" (the default) or "raise". The warning
            and the exception are `GatherWarning`. `.numpy()` and `np.asarray` never count.

    None leaves a setting as it is.

    Example:
        >>> with dl.options(delegate_below=0):
        ...     dl.einsum("i,i", np.ones(3), np.ones(3))
        np.float64(3.0)
    """
    if not isinstance(tf32, bool | None):
        raise TypeError(f"tf32 must be True or False, not {tf32!r}.")
    if gather not in (None, "allow", "warn", "raise"):
        raise ValueError(f'gather must be "allow", "warn" or "raise", not {gather!r}.')
    threshold = None if delegate_below is None else _checked(delegate_below)
    given: dict[str, Any] = {"delegate_below": threshold, "tf32": tf32}
    token = chosen.set(chosen.get()._replace(**{k: x for k, x in given.items() if x is not None}))
    policy = gather_policy.set(gather or gather_policy.get())
    try:
        yield
    finally:
        gather_policy.reset(policy)
        chosen.reset(token)


def settings() -> Settings:
    """Those of the innermost `options`. The environment may fill in `delegate_below`."""
    own = chosen.get()
    if own.delegate_below is None and (text := getenv(_ENCODED)):
        return _with_variable(own, os.fsdecode(text))
    return own


def _checked(flops: object) -> float:
    if isinstance(flops, bool) or not isinstance(flops, Real):
        raise TypeError(f"delegate_below must be a number of flops, not {flops!r}.")
    if math.isnan(flops) or flops < 0:
        raise ValueError(f"delegate_below must be 0 or more, not {flops!r}.")
    return float(flops)


@lru_cache(maxsize=4)
def _with_variable(own: Settings, text: str) -> Settings:
    try:
        return own._replace(delegate_below=_checked(float(text)))
    except ValueError:
        raise ValueError(
            f"{_VARIABLE} must be a number of flops, 0 or more (such as 0 or 1e9), not {text!r}."
        ) from None
