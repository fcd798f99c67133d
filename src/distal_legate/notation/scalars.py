"""`s[()]` is an operand in index notation, and in NumPy it is the value. Here it serves as both."""

import operator
from collections.abc import Callable
from typing import Any


def _of_value(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *args, **keywords: function(self.value(), *args, **keywords)


def _forwarded(name: str) -> Callable[..., Any]:
    return lambda self, *args, **keywords: getattr(self.value(), name)(*args, **keywords)


class Scalar:
    """An expression that has no indices acts as a tensor with no axes. It is read when it does."""

    __slots__ = ()
    tokens: tuple[Any, ...]

    @property
    def is_scalar(self) -> bool:
        return not any(token for token in self.tokens if type(token) is tuple)

    def value(self) -> Any:
        raise NotImplementedError

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "tokens" or not self.is_scalar:
            raise AttributeError(f"An index expression has no {name}.")
        return getattr(self.value(), name)

    __float__, __int__, __complex__, __bool__ = map(_of_value, (float, int, complex, bool))
    __index__, __getitem__ = _of_value(operator.index), _of_value(operator.getitem)
    __iter__ = None
    __array__, __array_namespace__ = map(_forwarded, ("__array__", "__array_namespace__"))


def values_of(arguments: Any) -> Any:
    return [x.value() if isinstance(x, Scalar) else x for x in arguments]


def meets_array(arguments: Any) -> bool:
    """Whether these are scalar expressions beside an array or a tensor, and so no statement."""
    for x in arguments:
        if not isinstance(x, Scalar) and (hasattr(x, "signature") or getattr(x, "ndim", 0) > 0):
            return all(one.is_scalar for one in arguments if isinstance(one, Scalar))
    return False
