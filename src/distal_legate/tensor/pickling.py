"""How tensors are pickled: as a call of `load`, with a format number and plain values.

Format 1 called the constructors of `distal_legate.tensor.Tensor`, of
`distal_legate.sparse_tensor.SparseTensor` and of the values in `notation`, which keep those names.
"""

from functools import reduce
from typing import Any

from distal_legate.notation import levels
from distal_legate.notation.distribution import Distribution
from distal_legate.notation.formats import Format
from distal_legate.notation.machine import Machine
from distal_legate.notation.symmetry import Antisymmetric, Symmetric

FORMAT = 2


def reduced(tensor: Any, state: Any) -> tuple[Any, ...]:
    """What `__reduce__` returns. `state` is for the tensor's `__setstate__`."""
    home, format = tensor.distribution, tensor.format
    fields = {
        "shape": tensor.shape,
        "dtype": tensor.dtype.name,
        "name": tensor.name,
        "symmetry": [(group.sign, group.axes) for group in tensor.symmetry],
        "format": format and (list(map(repr, format.levels)), format.order, format.is_open),
        "distribution": home
        and (home.texts, [(level.grid, level.kind) for level in home.machine.levels], home.block),
    }
    return load, (FORMAT, fields, state)


def load(number: int, fields: dict[str, Any], state: Any) -> Any:
    """The tensor that a pickle describes. Pickles hold this function's name, so it never moves."""
    from distal_legate.tensor.creation import zeros

    if number != FORMAT:
        raise ValueError(
            f"The pickled tensor has format {number}, and this version reads formats up to "
            f"{FORMAT}. Upgrade distal_legate."
        )
    result = zeros(
        fields["shape"],
        fields["dtype"],
        name=fields["name"],
        symmetry=[(Symmetric if s > 0 else Antisymmetric)(*axes) for s, axes in fields["symmetry"]],
        format=fields["format"] and _format(*fields["format"]),
        distribution=fields["distribution"] and _distribution(*fields["distribution"]),
    )
    result.__setstate__(state)
    return result


def _format(names: list[str], order: tuple[int, ...], is_open: bool) -> Format:
    kinds = [getattr(levels, name) for name in names]
    return Format(*kinds, ...) if is_open else Format(*kinds, order=order)


def _distribution(texts: tuple[str, ...], grids: list[Any], block: Any) -> Distribution:
    def around(inner: Any, level: Any) -> Any:
        return Machine(*level[0], each=inner, kind=level[1])

    return Distribution(texts, reduce(around, reversed(grids), None), block)
