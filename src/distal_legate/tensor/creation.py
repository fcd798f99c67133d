"""Makes tensors: from an array, or a tile at a time so that no rank holds the whole."""

import itertools
import operator
from collections.abc import Callable, Sequence
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from distal_legate.compiler.packed.rounding import tolerance
from distal_legate.leaves.dense.blas_threads import one_thread
from distal_legate.leaves.dense.conversion import unbroadcast
from distal_legate.leaves.elementwise.slabs import slabs
from distal_legate.leaves.elementwise.uniform import counted, fill_uniform
from distal_legate.notation.distribution import Distribution
from distal_legate.notation.formats import Format, fitted
from distal_legate.notation.symmetry import Group, Groups, symmetry_as
from distal_legate.planning.launches import Mode
from distal_legate.runtime import agreement, config, exchange, interop
from distal_legate.storage.packed.arrangement import Arrangement
from distal_legate.storage.views import c_strides
from distal_legate.tensor import sparse_random
from distal_legate.tensor.base import check_device
from distal_legate.tensor.sparse import SparseTensor
from distal_legate.tensor.sparse_arrays import is_sparse_array, natural_format
from distal_legate.tensor.tensor import Tensor

_SLAB = 1 << 16
#: At this many places, the ranks compare what their functions give.
_SAMPLES = 256


def tensor(
    values: Any,
    dtype: DTypeLike | None = None,
    *,
    format: Format | None = None,
    distribution: Distribution | None = None,
    name: str | None = None,
    symmetry: Groups = None,
) -> Tensor:
    """A tensor with a copy of these values, which are sparse if `format` or they themselves are.

    They come from NumPy, cuPyNumeric, a Legate store, a tensor, SciPy, pydata sparse or
    legate-sparse.

    Args:
        values: An array, a tensor, or nested lists.
        dtype: The type of the elements, by default that of the values.
        format: A sparse format, such as `CSR`.
        distribution: Where it lives. With none, the compiler chooses.
        name: What schedules, pictures and errors call it.
        symmetry: A `Symmetric` or `Antisymmetric` group, or a list of them, to store it packed.

    Example:
        >>> dl.tensor([[0, 2], [3, 0]], format=dl.CSR).nnz
        2
    """
    if format is None and not symmetry:
        if isinstance(values, Tensor):
            format = values.format
        elif is_sparse_array(values):
            format = natural_format(values)
    if np.ma.is_masked(values):
        raise TypeError("A tensor cannot hold an array that has a mask of missing values.")
    source: Any
    if is_sparse_array(values):
        source = values
    elif not interop.is_foreign(values):
        source = values = np.asarray(values, None if isinstance(values, np.ndarray) else dtype)
        if dtype is not None:
            values = np.broadcast_to(unbroadcast(values).astype(dtype, copy=False), values.shape)
    else:
        source = values if isinstance(values, Tensor) else interop.Foreign(values)
    dtype = source.dtype if dtype is None else dtype
    if symmetry is None and format is None and isinstance(values, Tensor):
        symmetry = symmetry_as(values.symmetry, values.dtype, np.dtype(dtype))
    result = zeros(
        source.shape, dtype, format=format, distribution=distribution, name=name, symmetry=symmetry
    )
    result[...] = values
    return result


def zeros(
    shape: int | Sequence[int],
    dtype: DTypeLike = "float64",
    *,
    format: Format | None = None,
    distribution: Distribution | None = None,
    name: str | None = None,
    symmetry: Groups = None,
    device: str | None = None,
) -> Tensor:
    """A tensor of zeros. It takes no memory until it is used.

    Example:
        >>> dl.zeros((1000, 1000), "float32", format=dl.CSR).nnz
        0
    """
    check_device(device)
    extents = as_shape(shape)
    if format is not None and fitted(format, extents):
        if symmetry:
            raise ValueError(f"A tensor is sparse or packed, and not both {format} and {symmetry}.")
        return SparseTensor(extents, dtype, format, distribution, name)
    return Tensor(extents, dtype, distribution, name, symmetry)


def as_shape(shape: Any) -> tuple[int, ...]:
    try:
        return tuple(map(operator.index, shape if np.iterable(shape) else [shape]))
    except TypeError:
        raise TypeError(f"A shape is a tuple of whole numbers, not {shape!r}.") from None


def from_function(
    function: Callable[..., Any],
    shape: int | Sequence[int],
    dtype: DTypeLike = "float64",
    *,
    distribution: Distribution | None = None,
    name: str | None = None,
    symmetry: Groups = None,
) -> Tensor:
    """The tensor whose element `[i, j, ...]` is `function(i, j, ...)`.

    As with `numpy.fromfunction`, the arguments are arrays of coordinates: integers here. The
    function is called on each part of the tensor where that part lives, from several threads.
    With `symmetry` it gives the elements whose coordinates descend within each group, and a
    sample of their mirror images is checked.

    Args:
        function: Takes an array of coordinates for each dimension, and gives the values there.
        shape: The extents.
        dtype: The type of the elements.
        distribution: Where it lives. With none, the compiler chooses.
        name: What schedules, pictures and errors call it.
        symmetry: A `Symmetric` or `Antisymmetric` group, or a list of them, to store it packed.

    Example:
        >>> dl.from_function(lambda i, j: 10 * i + j, (2, 2), "int64").tolist()
        [[0, 1], [10, 11]]
    """
    if not callable(function):
        raise TypeError(f"from_function takes a function and then a shape, not {function!r}.")
    result = zeros(shape, dtype, distribution=distribution, name=name, symmetry=symmetry)

    def fill(slab: NDArray[Any], coordinates: Sequence[NDArray[np.int64]]) -> None:
        arguments = [np.broadcast_to(c, slab.shape) for c in coordinates[: result.ndim]]
        with one_thread():
            values = function(*arguments)
        if np.iscomplexobj(values) and slab.dtype.kind != "c":
            raise TypeError(f"The function gives complex values, which {slab.dtype} cannot hold.")
        if values is None:
            raise TypeError("The function returned None, and must return the values.")
        slab[...] = values

    def sampled(coordinates: Sequence[NDArray[np.int64]]) -> NDArray[Any]:
        with exchange.failing_together():
            fill(sample := np.empty(coordinates[0].shape, result.dtype), coordinates)
        return sample

    agreement.check_same_function("The function of from_function", function)
    if result.size and (result.symmetry or config.hardware().ranks > 1):
        extents, numbers = result.shape or (1,), np.random.default_rng(0)
        at = [numbers.integers(n, size=(_SAMPLES, *[1] * (len(extents) - 1))) for n in extents]
        # It may also ask for the rank, or the time.
        agreement.check_same("What the function returns", result.shape, sampled(at))
        for group in result.symmetry:
            _check_mirrors(group, sampled, at)
    return _filled(result, partial(_in_slabs, result.arrangement, fill))


def _check_mirrors(group: Group, sampled: Callable[[Any], NDArray[Any]], at: list[Any]) -> None:
    values = sampled(at)
    largest = np.abs(values[np.isfinite(values)]).max(initial=0)
    margin = tolerance([values.dtype]) * float(largest)
    for a, b in itertools.pairwise(group.axes):
        mirrored = sampled([at[{a: b, b: a}.get(axis, axis)] for axis in range(len(at))])
        is_same = np.isclose(mirrored, values if group.sign > 0 else -values, 0, margin, True)
        if group.sign < 0:  # the diagonal is not stored, so the function need not be defined there
            is_same |= at[a] == at[b]
        if not is_same.all():
            place = tuple(int(column.flat[is_same.argmin()]) for column in at)
            raise ValueError(
                f"The function is not {group}: see {place}, with dimensions {a} and {b} exchanged."
            )


def random(
    shape: int | Sequence[int],
    dtype: DTypeLike = "float64",
    *,
    seed: int | None = None,
    format: Format | None = None,
    density: float | None = None,
    distribution: Distribution | None = None,
    name: str | None = None,
    symmetry: Groups = None,
) -> Tensor:
    """A tensor of random numbers, uniform on [0, 1). They are the same on every machine.

    Without a seed, a program's first such tensor has one stream, its second another, and so on.
    With `symmetry`, the elements whose coordinates descend within each group are as without it,
    and the others are their mirror images. With a `density` it is sparse, in `format` if that is
    given, and each element is stored with that chance.

    Args:
        shape: The extents.
        dtype: The type of the elements.
        seed: With an element's position, it decides the element.
        format: A sparse format, such as `CSR`.
        density: The share of the elements that is stored, from 0 to 1.
        distribution: Where it lives. With none, the compiler chooses.
        name: What schedules, pictures and errors call it.
        symmetry: A `Symmetric` or `Antisymmetric` group, or a list of them, to store it packed.

    Example:
        >>> np.array_equal(dl.random(5, seed=1), dl.random(5, seed=1))
        True
    """
    format = sparse_random.format_for(as_shape(shape), format, density)
    result = zeros(
        shape, dtype, format=format, distribution=distribution, name=name, symmetry=symmetry
    )
    if result.dtype.kind not in "fc":
        raise TypeError(f"random gives floating-point or complex values, not {result.dtype}.")
    if seed is not None and not (isinstance(seed, Integral) and seed >= 0):
        raise ValueError(f"seed must be a whole number, 0 or more, not {seed!r}.")
    streams = np.random.SeedSequence(seed) if seed is not None else _unseeded.spawn(1)[0]
    key, extents = np.asarray(streams.generate_state(2, np.uint64), np.uint64), result.shape or (1,)
    agreement.check_same("The seed", (key.tolist(), extents))
    if density is not None:
        sparse_random.fill(result.contents, density, key)
        return result
    steps = c_strides(extents, 1)

    def flat(coordinates: Sequence[Any]) -> Any:
        return sum(at * step for at, step in zip(coordinates, steps, strict=True))

    def fill_tile(tile: NDArray[Any], lo: tuple[int, ...]) -> None:
        # Halves pass through a copy in single precision.
        for slab, start in slabs(tile, lo, _SLAB if tile.dtype == np.float16 else tile.size):
            fill_uniform(slab, counted(flat(start), slab.shape, steps), key)

    def fill_arranged(slab: NDArray[Any], coordinates: Sequence[Any]) -> None:
        fill_uniform(slab, np.asarray(flat(coordinates), np.uint64), key)

    if result.signature.is_plain:
        return _filled(result, fill_tile)
    return _filled(result, partial(_in_slabs, result.arrangement, fill_arranged))


_unseeded = np.random.SeedSequence(0)


def _in_slabs(
    stored: Arrangement, fill: Callable[..., None], tile: NDArray[Any], lo: tuple[int, ...]
) -> None:
    for slab, start in slabs(tile, lo, _SLAB):
        fill(slab, stored.coordinates(start, slab.shape) or [np.zeros(1, np.int64)])


def _filled(result: Tensor, fill_tile: Callable[[NDArray[Any], tuple[int, ...]], None]) -> Tensor:
    contents = result.contents
    if config.rank_count() > 1 and contents.stays_on_host and contents.nbytes:
        with exchange.failing_together():
            fill_tile(tile := np.atleast_1d(contents.writable()), (0,) * tile.ndim)
    else:
        contents.visit(Mode.WRITE, fill_tile)
    return result
