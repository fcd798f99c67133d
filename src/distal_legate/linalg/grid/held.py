"""Arrays and tensors as launches see them. Nothing else here touches a tensor's store."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from distal_legate.notation.dtypes import DType
from distal_legate.planning.launches import Mode
from distal_legate.runtime import agreement, config
from distal_legate.runtime.contents import Contents
from distal_legate.runtime.launcher import Binding, HostBuffer
from distal_legate.storage.homes import Home
from distal_legate.tensor.tensor import Tensor


@dataclass(frozen=True)
class HeldOperand:
    """Values in their own row and column order, and the boxes of them that points hold."""

    binding: Binding
    home: Home


def in_natural_order(operand: Any) -> Any:
    if not isinstance(operand, Tensor):
        return operand
    return operand.copy() if operand.signature.view else operand.dense()


def for_reading(operand: Any) -> HeldOperand:
    if isinstance(operand, Tensor):
        contents = operand.contents
        return HeldOperand(contents.binding(Mode.READ), contents.home())
    what = f"An array of shape {operand.shape}"
    agreement.check_same(what, (operand.shape, operand.dtype), operand)
    return _on_host(operand)


def for_writing(result: Any) -> HeldOperand:
    if isinstance(result, Tensor):
        return HeldOperand(result.contents.binding(Mode.WRITE), result.contents.home())
    return _on_host(result)


def new_tensor(shape: tuple[int, ...], dtype: DType, like: Any) -> Tensor:
    """A result lives as the operand that it replaces does."""
    return Tensor(shape, dtype, like.distribution if isinstance(like, Tensor) else None).dense()


def unallocated_bytes(value: Any) -> int:
    return value.contents.unallocated_bytes() if isinstance(value, Tensor) else 0


def largest_share(value: Any) -> int:
    """The most elements that one rank holds in Legate."""
    if not (isinstance(value, Tensor) and value.size):
        return 0
    return value.contents.home().largest_share(config.hardware())


def _on_host(array: np.ndarray) -> HeldOperand:
    return HeldOperand(HostBuffer(array), Contents(array.shape, array.dtype, None).home())
