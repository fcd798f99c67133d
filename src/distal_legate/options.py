"""Settings that change how a call runs, and its answer only in the rounding."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from numbers import Real

_VARIABLE = "DISTAL_DELEGATE_BELOW"
_chosen_threshold: ContextVar[float | None] = ContextVar("delegate_below", default=None)
_chosen_tf32: ContextVar[bool] = ContextVar("tf32", default=False)


@contextmanager
def options(*, delegate_below: float | None = None, tf32: bool | None = None) -> Iterator[None]:
    """Change settings inside a `with` block, for this thread or asyncio task alone.

    Calls on host arrays with less work than `delegate_below` flops go to NumPy. 0 sends everything
    that Legate can hold through the compiler, and None leaves the setting as it is.

    With `tf32`, the GEMMs of float32 and complex64 that are launched on GPUs may round their
    factors to TF32's 10 bits of fraction.
    """
    if not isinstance(tf32, bool | None):
        raise TypeError(f"tf32 must be True or False, not {tf32!r}.")
    threshold = _chosen_threshold.get() if delegate_below is None else _checked(delegate_below)
    token = _chosen_threshold.set(threshold)
    tf32_token = _chosen_tf32.set(allows_tf32() if tf32 is None else tf32)
    try:
        yield
    finally:
        _chosen_threshold.reset(token)
        _chosen_tf32.reset(tf32_token)


def allows_tf32() -> bool:
    return _chosen_tf32.get()


def delegation_threshold() -> float | None:
    """`delegate_below` from the innermost `options`, else from the environment, if it is set."""
    chosen = _chosen_threshold.get()
    if chosen is not None:
        return chosen
    text = os.environ.get(_VARIABLE)
    return _parsed(text) if text else None


def _checked(flops: object) -> float:
    if isinstance(flops, bool) or not isinstance(flops, Real):
        raise TypeError(f"delegate_below must be a number of flops, not {flops!r}.")
    if math.isnan(flops) or flops < 0:
        raise ValueError(f"delegate_below must be 0 or more, not {flops!r}.")
    return float(flops)


@lru_cache(maxsize=1)
def _parsed(text: str) -> float:
    try:
        return _checked(float(text))
    except ValueError:
        raise ValueError(
            f"{_VARIABLE} must be a number of flops, 0 or more (such as 0 or 1e9), not {text!r}."
        ) from None
