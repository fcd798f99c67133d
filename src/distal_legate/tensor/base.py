"""What every tensor is: a variable, the signature under which it sees that, and a name."""

from collections.abc import Callable
from typing import Any

import numpy as np

from distal_legate.compiler.graph.recording import contents_of, values_of
from distal_legate.compiler.graph.signatures import Signature, signature_of
from distal_legate.compiler.graph.variables import Variable
from distal_legate.notation.distribution import Distribution
from distal_legate.notation.dtypes import Array, DType
from distal_legate.notation.formats import Format
from distal_legate.notation.symmetry import Symmetry
from distal_legate.runtime import gathering
from distal_legate.runtime.contents import Contents
from distal_legate.runtime.viewed import Viewed

#: The classes of "dense" and "sparse" tensors, of a "view" and of an "indirect" one. Their modules
#: fill this in.
CLASSES: dict[str, Any] = {}
#: The one device of the array API. Where a tensor's parts lie is its distribution's to say.
DEVICE = "legate"


class Base:
    variable: Variable
    signature: Signature
    name: str | None = None
    #: Whether its variable may be written. If not, a write takes `write_through`.
    is_writable = True
    #: Whether it is a view of a sparse, packed or cyclic tensor. Its variable is then a copy's.
    is_indirect = False

    @property
    def shape(self) -> tuple[int, ...]:
        """The extent of each dimension."""
        return self.signature.shape

    @property
    def dtype(self) -> DType:
        """The NumPy type of the elements."""
        return self.signature.dtype

    @property
    def ndim(self) -> int:
        """The number of dimensions."""
        return len(self.signature.shape)

    @property
    def size(self) -> int:
        """The number of elements, stored or not."""
        return self.signature.size

    @property
    def format(self) -> Format | None:
        """The sparse format, or None for a dense tensor."""
        return self.signature.format

    @property
    def distribution(self) -> Distribution | None:
        """Where it lives, or None if that is left to the compiler."""
        return self.signature.distribution

    @property
    def symmetry(self) -> Symmetry:
        """The groups of dimensions in which it is packed. Most tensors have none."""
        return self.signature.symmetry

    def check_writable(self) -> None:
        """Raise `ValueError` if it is a read-only view."""
        if not self.is_writable:
            raise ValueError(f"{self} is a read-only view. Write to its .copy().")

    def write_through(self, write: Callable[[Any], object], *, is_new: bool = False) -> None:
        """Call `write` with a writable tensor that stands for this one, or raise if none does.

        If it `is_new`, the old values are not needed.
        """
        self.check_writable()
        write(self)

    def operand(self, *, is_written: bool = False, is_new: bool = False) -> Any:
        """Its contents as a kernel takes them. Those that `is_new` are about to be overwritten."""
        variable, view = self.variable, self.signature.view
        if is_written:
            contents = contents_of(variable, overwritten=is_new and view is None)
        else:
            contents = values_of(variable)
        return contents if view is None else Viewed(contents, view)


def check_device(device: object) -> None:
    if device not in (None, DEVICE):
        raise ValueError(f"Tensors are on the device {DEVICE!r}, and there is no {device!r}.")


def new_tensor(signature: Signature, contents: Any = None) -> Any:
    """Without contents, it is for an operation that is about to be recorded."""
    result = object.__new__(CLASSES["sparse" if signature.format else "dense"])
    result.variable, result.signature = Variable(signature, contents), signature
    return result


def holding(values: Any, signature: Signature | None = None) -> Any:
    """A tensor of a NumPy result, which nothing else holds."""
    array = np.asarray(values, order="C")
    return new_tensor(signature or signature_of(array.shape, array.dtype), Contents.holding(array))


def whole_of(tensor: Base) -> Any:
    """The tensor that this is a view of, or else itself."""
    if tensor.signature.view is None:
        return tensor
    whole = object.__new__(CLASSES["dense"])
    whole.variable, whole.signature = tensor.variable, tensor.variable.signature
    return whole


def note_gathered(what: str, tensor: Base) -> None:
    """Obey `options(gather=)`, since `what` is about to need all of a tensor in one place."""
    is_distributed = tensor.signature.base.distribution is not None
    gathering.note(what, tensor.size * tensor.dtype.itemsize, is_distributed=is_distributed)


def gathered(what: str, tensor: Base) -> Array:
    """A copy on the host, for the function `what`, which has no other way."""
    note_gathered(what, tensor)
    return np.asarray(tensor)


def at_hand(tensor: Base) -> Array | None:
    """A tiny dense tensor's values for NumPy to read, unless they are pending or in a store."""
    contents, signature = tensor.variable.contents, tensor.signature
    if contents is None:
        return None
    host: Array | None = contents.host
    if host is None:
        return np.zeros(signature.shape, signature.dtype) if contents.is_untouched else None
    if signature.view is None:
        return host
    return signature.view.of(host) if host.flags.c_contiguous else None


def to_read(tensor: Base) -> Array | None:
    """Its values if they are at hand, for a number that the program will see."""
    if not tensor.signature.is_plain or (values := at_hand(tensor)) is None:
        return None
    tensor.variable.contents.agree()
    return values
