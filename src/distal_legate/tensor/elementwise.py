"""Functions of single elements on tensors, with NumPy's broadcasting and types."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from distal_legate.compiler.graph.eager import FLOPS_PER_ELEMENT, is_tiny
from distal_legate.compiler.graph.recording import flush, record
from distal_legate.compiler.graph.signatures import signature_of
from distal_legate.compiler.graph.templates import Template
from distal_legate.leaves.elementwise.interpreted import quietly
from distal_legate.leaves.elementwise.slabs import slabs
from distal_legate.notation.dtypes import Array, DType, is_supported
from distal_legate.notation.expression import Expression, applied, literal_power
from distal_legate.notation.functions import resolved
from distal_legate.notation.inheritance import elementwise_symmetry
from distal_legate.notation.scalars import values_of
from distal_legate.notation.symmetry import Symmetry, symmetry_as
from distal_legate.planning.launches import Mode
from distal_legate.runtime import exchange, interop
from distal_legate.tensor import statements
from distal_legate.tensor.base import CLASSES, Base, at_hand, holding, new_tensor

_PYTHON_NUMBERS = (float, int, complex)
_SLAB = 1 << 16
#: Two factors within these bounds use up at most half of the type's exponents.
_ORDINARY_FACTORS = {np.dtype(code): 2.0 ** (np.finfo(code).maxexp // 4) for code in "fdFD"}


class _Plan(NamedTuple):
    template: Template
    #: For each input, whether the template takes it as a number.
    is_number: tuple[bool, ...]
    #: Whether the inputs need neither converting nor checking.
    is_as_given: bool
    #: What it takes to call the function itself, in flops.
    work: float


_plans: dict[Hashable, _Plan] = {}


def elementwise(function: Any, inputs: Sequence[Any], out: Any = None) -> Any:
    """The result as a tensor, or None if it has an operand or a type that only NumPy takes.

    `function` is a ufunc, `np.where`, `np.real` or `np.imag`.
    """
    key: list[Any] = [function, None if out is None else out.signature]
    for x in inputs:
        if isinstance(x, Base):
            key += x.signature, x.name
        elif type(x) in _PYTHON_NUMBERS or isinstance(x, np.generic):
            key.append((function is np.power and literal_power(x)) or type(x))
        else:
            return _of_other_operands(function, inputs, out)
    if (plan := _plans.get(known := tuple(key))) is None:
        if (plan := _planned(function, inputs, out)) is None:
            return None
        if all(x.signature.is_plain for x in (*inputs, out) if isinstance(x, Base)):
            statements.remember(_plans, known, plan)
    if is_tiny(plan.work) and (result := _at_once(function, plan, inputs, out)) is not None:
        return result
    template, operands = plan.template, inputs
    if not plan.is_as_given:
        operands = list(map(_operand, inputs, plan.is_number))
        for position, dtype in template.inputs:
            if dtype is not None and dtype.kind in "iu":
                _check_number(function, position, operands[position], dtype)
    if out is None:
        out = new_tensor(template.result)
    if plan.work < np.inf and out.is_writable:
        record(template, operands, out.variable)
    else:
        statements.run(template, operands, out)
    if function is np.multiply:
        _keep_in_place(operands, out.dtype)
    return out


def _keep_in_place(factors: Sequence[Any], dtype: DType) -> None:
    """Run a product that was just recorded, if one of its factors is an extreme number.

    Such a factor brings values into range. Left pending, it could be moved past a contraction,
    which would then overflow or underflow.
    """
    bound = _ORDINARY_FACTORS.get(dtype, np.inf)
    for x in factors:
        if type(x) in _PYTHON_NUMBERS and x and not 1 / bound < abs(x) < bound:
            flush()


def broadcast_shape(shapes: list[tuple[int, ...]]) -> tuple[int, ...]:
    """NumPy's own refuses a shape whose dense size would overflow, as a sparse tensor's may."""
    ndim = max(map(len, shapes))
    extents = [{s[-n] for s in shapes if n <= len(s)} - {1} or {1} for n in range(ndim, 0, -1)]
    if any(len(options) > 1 for options in extents):
        raise ValueError(f"The shapes {shapes} cannot be broadcast together.")
    return tuple(map(min, extents))


def copied(values: Any) -> Any:
    """A dense tensor of an array, NumPy's or another Legate library's, as that is now."""
    source = interop.Foreign(values) if interop.is_foreign(values) else np.asarray(values)
    result = CLASSES["dense"](source.shape, source.dtype)
    result[...] = values
    return result


def _of_other_operands(function: Any, inputs: Sequence[Any], out: Any) -> Any:
    if any(isinstance(x, Expression) and not x.is_scalar for x in inputs):
        return None
    given = [
        x if interop.is_foreign(x) or type(x) in _PYTHON_NUMBERS else np.asarray(x)
        for x in values_of(inputs)
    ]
    if not all(is_supported(x.dtype) for x in given if isinstance(x, np.ndarray)):
        return None
    scalars = [x[()] if isinstance(x, np.ndarray) and not x.ndim else x for x in given]
    taken = (Base, np.generic, *_PYTHON_NUMBERS)
    return elementwise(function, [x if isinstance(x, taken) else copied(x) for x in scalars], out)


def _at_once(function: Any, plan: _Plan, inputs: Sequence[Any], out: Any) -> Any:
    arrays = []
    for x in inputs:
        if (array := at_hand(x) if isinstance(x, Base) else x) is None:
            return None
        arrays.append(array)
    if out is None:
        return holding(quietly(function, *arrays), plan.template.result)
    if not out.is_writable or (memory := statements.writable_at_hand(out)) is None:
        return None
    quietly(lambda: function(*arrays, out=memory))
    return out


def _planned(function: Any, inputs: Sequence[Any], out: Any) -> _Plan | None:
    if not all(is_supported(x.dtype) for x in inputs if isinstance(x, np.generic)):
        return None
    # NumPy itself gives the type, and the errors, on arrays with no elements.
    hollow = [x if type(x) in _PYTHON_NUMBERS else np.empty(0, x.dtype) for x in inputs]
    if not is_supported(dtype := quietly(function, *hollow).dtype):
        return None
    shape = broadcast_shape([getattr(x, "shape", ()) for x in (*inputs, out)])
    symmetry = _symmetry(function, inputs, shape, dtype)
    if out is None:
        alike = (x for x in inputs if isinstance(x, Base) and x.shape == shape)
        distribution = next((x.distribution for x in alike), None)
        out = new_tensor(signature_of(shape, dtype, distribution, None, symmetry))
    elif out.shape != shape:
        raise ValueError(f"The result has shape {shape}, and cannot be written to {out}.")
    elif isinstance(function, np.ufunc):
        quietly(lambda: function(*hollow, out=np.empty(0, out.dtype)))
    is_number = _as_numbers(function, inputs)
    operands = map(_operand, inputs, is_number)
    right = applied(
        function, *(statements.lined_up(x, shape) if isinstance(x, Base) else x for x in operands)
    )
    unproven = tuple(
        group for group in out.symmetry if group not in symmetry_as(symmetry, dtype, out.dtype)
    )
    template = statements.template_for(
        statements.whole(out), right, dtype, None if unproven else ()
    )
    is_direct = isinstance(function, np.ufunc) and template.is_for_numpy
    work = FLOPS_PER_ELEMENT * (len(inputs) + 1) * max(out.size, 1) if is_direct else np.inf
    has_integers = any(kind is not None and kind.kind in "iu" for _, kind in template.inputs)
    is_as_given = is_direct and not (has_integers or any(isinstance(x, np.generic) for x in inputs))
    return _Plan(template, is_number, is_as_given, work)


def _as_numbers(function: Any, inputs: Sequence[Any]) -> tuple[bool, ...]:
    """A NumPy scalar can widen the types, as a Python number cannot. Then it is a tensor."""
    strong = [type(x) if type(x) in _PYTHON_NUMBERS else x.dtype for x in inputs]
    kinds = {"f": float, "i": int, "u": int, "c": complex}
    weak = [
        kinds.get(x.dtype.kind, x.dtype) if isinstance(x, np.generic) else own
        for x, own in zip(inputs, strong, strict=True)
    ]
    has_scalars = any(isinstance(x, np.generic) for x in inputs)
    is_same = has_scalars and resolved(function, weak) == resolved(function, strong)
    # As a number, an exponent could be taken for a literal.
    is_same &= function is not np.power
    return tuple(
        type(x) in _PYTHON_NUMBERS or (is_same and isinstance(x, np.number)) for x in inputs
    )


def _operand(x: Any, is_number: bool) -> Any:
    if not isinstance(x, np.generic):
        # A group that broadcasts would be summed with weights, as if the function were a product.
        groups = () if is_number else x.symmetry
        return x.dense() if any(x.shape[group.axes[0]] == 1 for group in groups) else x
    return x.item() if is_number else holding(x)


def _check_number(function: Any, position: int, number: int, dtype: DType) -> None:
    np.array(number, dtype)  # raises OverflowError, where a statement would wrap
    if function is np.power and position == 1 and number < 0:
        raise ValueError("Integers to negative integer powers are not allowed.")


def _symmetry(
    function: Any, inputs: Sequence[Any], shape: tuple[int, ...], dtype: DType
) -> Symmetry:
    symmetry = elementwise_symmetry(function, inputs, shape, dtype)
    if function is np.divide and any(group.sign < 0 for group in symmetry):
        keeps_zeros = _divides_zero(inputs[1], dtype)
        return tuple(group for group in symmetry if group.sign > 0 or keeps_zeros)
    return symmetry


def _divides_zero(divisor: Any, dtype: DType) -> bool:
    """Whether 0 / divisor is 0 throughout, as an antisymmetric diagonal needs. It may wait."""
    found = []

    def divide_zero(values: Array, lo: tuple[int, ...]) -> None:
        with np.errstate(all="ignore"):
            quotients = (np.divide(0, slab.astype(dtype)) for slab, _ in slabs(values, lo, _SLAB))
            found.append(not any(quotient.any() for quotient in quotients))

    if not isinstance(divisor, Base):
        divide_zero(np.ravel(divisor), (0,))
        return all(found)
    if any(group.sign < 0 for group in divisor.symmetry):
        return False
    divisor.contents.visit(Mode.READ, divide_zero)  # type: ignore[attr-defined]
    return all(exchange.all_gather(all(found)))
