"""Makes one implementation both a function of the namespace and NumPy's override for tensors."""

import inspect
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, TypeAlias

import numpy as np

from distal_legate.arrays.operands import DeclinedError, tensors_of
from distal_legate.compiler.graph.eager import FLOPS_PER_ELEMENT, is_tiny
from distal_legate.compiler.graph.recording import values_of
from distal_legate.leaves.elementwise.interpreted import quietly
from distal_legate.tensor.base import at_hand
from distal_legate.tensor.operators import OVERRIDES, on_the_host
from distal_legate.tensor.tensor import Tensor

Function: TypeAlias = Callable[..., Any]

#: About how many passes over its operands NumPy makes in one function.
_PASSES = 3


def array_function(
    *originals: Function, at_once: bool = False, gives_number: bool = False
) -> Callable[[Function], Function]:
    """Decorates an implementation of these functions of NumPy, with the arguments that it takes.

    The first of them answers other calls, on the host, and those that raise `DeclinedError`.

    Args:
        at_once: Whether NumPy may also answer for tiny tensors. Its result must then be new memory,
            and about as small.
        gives_number: Whether a result with no axes is a NumPy number, if NumPy's name is called.
    """

    def decorate(implementation: Function) -> Function:
        attempt = _attempt(implementation, originals[0], at_once=at_once)

        @wraps(implementation)
        def function(*args: Any, **keywords: Any) -> Any:
            result = attempt(args, keywords)
            if result is NotImplemented:
                return tensors_of(on_the_host(originals[0], args, keywords))
            return result

        for original in originals:
            override(original, implementation, at_once=at_once, gives_number=gives_number)
        return function

    return decorate


def override(
    original: Function,
    implementation: Function,
    *,
    at_once: bool = False,
    gives_number: bool = False,
) -> None:
    """Have a function of NumPy run this, when it is given a tensor."""
    attempt = _attempt(implementation, original, at_once=at_once)

    def function(*args: Any, **keywords: Any) -> Any:
        result = attempt(args, keywords)
        if gives_number and isinstance(result, Tensor) and result is not keywords.get("out"):
            return number_of(result, args[0])
        return result

    OVERRIDES[original] = function


def number_of(result: Any, argument: Any) -> Any:
    """A tensor with no axes as a NumPy number. The argument may be only a temporary."""
    if result.shape:
        return result
    values_of(result.variable, argument.variable if isinstance(argument, Tensor) else None)
    return result.numpy()[()]


def _attempt(
    implementation: Function, original: Function, *, at_once: bool
) -> Callable[[Sequence[Any], dict[str, Any]], Any]:
    """It gives `NotImplemented` for a call that is NumPy's to answer."""
    signature, fitting = inspect.signature(implementation), dict[tuple[Any, ...], bool]()

    def fits(count: Any, *names: Any) -> bool:
        try:
            signature.bind(*range(count), **dict.fromkeys(names))
        except TypeError:
            return False
        return True

    def attempt(args: Sequence[Any], keywords: dict[str, Any]) -> Any:
        if "out" in keywords:
            others = dict(keywords)
            out = others.pop("out")
            result = attempt(args, others) if isinstance(out, Tensor | None) else NotImplemented
            return result if out is None or result is NotImplemented else _written(out, result)
        if (form := (len(args), *keywords)) not in fitting:
            fitting[form] = fits(*form)
        if not fitting[form]:
            return NotImplemented
        if at_once and (arrays := _tiny(args)) and not any(map(_is_large, keywords.values())):
            return tensors_of(quietly(lambda: original(*arrays, **keywords)))
        try:
            return implementation(*args, **keywords)
        except DeclinedError:
            return NotImplemented

    return attempt


def _written(out: Any, result: Any) -> Any:
    if result.shape != out.shape:
        raise ValueError(f"The result has shape {result.shape}, and cannot be written to {out}.")
    out[...] = result
    return out


def _is_large(keyword: Any) -> bool:
    return isinstance(keyword, Tensor | np.ndarray | list)


def _tiny(args: Sequence[Any]) -> list[Any] | None:
    """The arguments with arrays for the tensors, if those are tiny and at hand."""
    size = 1

    def array(x: Any) -> Any:
        nonlocal size
        if type(x) in (list, tuple):
            return type(x)(map(array, x))
        size += x.size if isinstance(x, Tensor | np.ndarray) else 0
        if not is_tiny(_PASSES * FLOPS_PER_ELEMENT * size):
            raise DeclinedError
        if not isinstance(x, Tensor):
            return x
        is_free = x.signature.is_plain and x.signature.base.distribution is None
        if not is_free or (values := at_hand(x)) is None:
            raise DeclinedError
        return values

    try:
        return list(map(array, args))
    except DeclinedError:
        return None
