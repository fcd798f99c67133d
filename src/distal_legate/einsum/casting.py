"""einsum's `dtype`, `casting` and `order` keywords."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

import numpy as np

from distal_legate.notation.dtypes import DType

Casting: TypeAlias = Literal["no", "equiv", "safe", "same_kind", "unsafe"]


class Keywords(NamedTuple):
    dtype: DType | None
    casting: Casting | None
    order: str


def read_keywords(keywords: Mapping[str, Any]) -> Keywords:
    if unknown := sorted(keywords.keys() - set(Keywords._fields)):
        raise TypeError(f"einsum has no keyword argument {unknown[0]!r}.")
    dtype, order = keywords.get("dtype"), keywords.get("order")
    casting: Any = None
    if "casting" in keywords:
        casting = _choice("casting", _text("casting", keywords["casting"]), get_args(Casting))
    return Keywords(
        None if dtype is None else np.dtype(dtype),
        casting,
        "K" if order is None else _choice("order", _text("order", order).upper(), tuple("CFAK")),
    )


def checked_dtype(
    dtypes: Sequence[DType], out: DType | None, keywords: Keywords, *, is_product: bool
) -> DType:
    """The type to compute in, once every cast to and from it is known to be allowed.

    `is_product` says that NumPy would use matmul or multiply, whose default rule is looser.
    """
    dtype = keywords.dtype
    if dtype is None:
        dtype = np.result_type(*dtypes) if out is None else np.result_type(*dtypes, out)
    dtype = dtype.newbyteorder("=")
    casting = keywords.casting or ("same_kind" if is_product else "safe")
    casts = [(f"operand {n}", source, dtype) for n, source in enumerate(dtypes)]
    if out is not None:
        casts.append(("the result", dtype, out))
        if not is_product:  # NumPy's own loop reads out as well as writing it.
            casts.append(("out", out, dtype))
    for owner, source, target in casts:
        if not np.can_cast(source, target, casting):
            raise TypeError(f"Cannot cast {owner} from {source} to {target} with {casting=}.")
    return dtype


def _text(keyword: str, value: object) -> str:
    if isinstance(value, bytes):
        return value.decode("latin-1")
    if not isinstance(value, str):
        raise TypeError(f"{keyword} must be a string, not {value!r}.")
    return value


def _choice(keyword: str, value: str, choices: tuple[str, ...]) -> str:
    if value not in choices:
        raise ValueError(f"{keyword} must be one of {choices}, not {value!r}.")
    return value
