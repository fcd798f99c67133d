"""Types: converting to them, and what the standard lets a program ask about them and the device."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from distal_legate.arrays.dispatch import array_function, override
from distal_legate.arrays.operands import as_tensor, held_type
from distal_legate.compiler.graph.signatures import signature_of
from distal_legate.notation.dtypes import DType
from distal_legate.notation.symmetry import symmetry_as
from distal_legate.tensor import statements
from distal_legate.tensor.base import DEVICE, check_device, new_tensor
from distal_legate.tensor.tensor import Tensor

_STANDARD = (
    "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64 complex64 complex128"
)


@array_function(np.astype)
def astype(x: Any, dtype: DTypeLike, /, *, copy: bool = True, device: str | None = None) -> Any:
    """The values in another type, stored as they are now."""
    check_device(device)
    x, dtype = as_tensor(x), held_type(dtype)
    if x.dtype == dtype:
        return x.copy() if copy else x
    symmetry = symmetry_as(x.symmetry, x.dtype, dtype)
    result = new_tensor(signature_of(x.shape, dtype, x.distribution, x.format, symmetry))
    statements.copy_into(result, x, unproven=())
    return result


class FloatLimits(NamedTuple):
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    tiny: float
    resolution: float
    dtype: DType


def finfo(type: Any, /) -> FloatLimits:
    """The limits of a floating-point type, or of a tensor's, as Python numbers."""
    limits = np.finfo(_type_of(type))
    numbers = (float(getattr(limits, name)) for name in FloatLimits._fields[1:-1])
    return FloatLimits._make((limits.bits, *numbers, limits.dtype))


def iinfo(type: Any, /) -> Any:
    """The limits of an integer type, or of a tensor's."""
    return np.iinfo(_type_of(type))


def _type_of(x: Any) -> Any:
    return x.dtype if isinstance(x, Tensor | np.ndarray) else x


override(np.can_cast, lambda from_, to, casting="safe": np.can_cast(_type_of(from_), to, casting))
override(np.isrealobj, lambda x: x.dtype.kind != "c")


class NamespaceInfo:
    """What the namespace has: its types, its one device and its optional abilities."""

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 64}

    def default_device(self) -> str:
        return DEVICE

    def devices(self) -> tuple[str, ...]:
        return (DEVICE,)

    def default_dtypes(self, *, device: str | None = None) -> dict[str, DType]:
        check_device(device)
        kinds = {
            "real floating": float,
            "complex floating": complex,
            "integral": int,
            "indexing": int,
        }
        return {name: np.dtype(kind) for name, kind in kinds.items()}

    def dtypes(self, *, device: str | None = None, kind: Any = None) -> dict[str, DType]:
        check_device(device)
        known = {name: np.dtype(name) for name in _STANDARD.split()}
        return {name: x for name, x in known.items() if kind is None or np.isdtype(x, kind)}


def namespace_info() -> NamespaceInfo:
    return NamespaceInfo()
