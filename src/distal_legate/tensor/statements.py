"""Assignments in index notation. Each is checked once for its structure, and then recorded."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial
from typing import Any

from distal_legate.compiler.graph.eager import FLOPS_PER_ELEMENT, is_tiny
from distal_legate.compiler.graph.recording import is_recorded, record
from distal_legate.compiler.graph.templates import Template, for_numbers, template_of, with_body
from distal_legate.leaves.elementwise.interpreted import quietly
from distal_legate.notation.dtypes import Array, DType, element
from distal_legate.notation.expression import Access, Expression
from distal_legate.notation.index import Index
from distal_legate.notation.symmetry import Symmetry
from distal_legate.scheduling.nest import Body
from distal_legate.tensor.base import Base, at_hand, new_tensor

_MOST_KNOWN = 4096
_templates: dict[Hashable, Template] = {}
_with_body = lru_cache(_MOST_KNOWN)(with_body)


def assign(
    left: Access, right: Expression, dtype: DType | None = None, unproven: Symmetry | None = None
) -> None:
    """`left = right`, in `dtype` if that is given. `unproven` overrides what the proofs find."""
    run(template_for(left, right, dtype, unproven), right.operands, left.tensor)


def assign_by(body: Body, left: Access, right: Expression, uncut: Sequence[Index]) -> None:
    """A leaf of its own writes `left` from what `right` reads, with these indices left whole."""
    template = _with_body(template_for(left, right, left.tensor.dtype), body, tuple(uncut))
    run(template, right.operands, left.tensor)


def tiny_arrays(result: Base, *operands: Base) -> list[Array] | None:
    """A new result's memory and then the operands' values, if NumPy may do the work at once."""
    tensors = (result, *operands)
    if not is_tiny(FLOPS_PER_ELEMENT * max(sum(x.size for x in tensors), 1)) or any(
        x.signature.base.distribution for x in tensors
    ):
        return None
    arrays: list[Any] = list(map(at_hand, operands))
    if any(x is None for x in arrays) or (memory := writable_at_hand(result)) is None:
        return None
    return [memory, *arrays]


def template_for(
    left: Access, right: Expression, dtype: DType | None = None, unproven: Symmetry | None = None
) -> Template:
    target: Any = left.tensor
    key: list[Any] = [left.tokens, right.tokens, target.signature, target.name, unproven]
    is_general = target.signature.is_plain and target.dtype.kind != "b"
    for x in right.operands:
        if isinstance(x, Base):
            key += x.signature, x.name
            is_general &= x.signature.is_plain
    key.append(dtype and dtype.char)
    if not is_general:
        key += coincidences(right.operands)
    if (template := _templates.get(known := tuple(key))) is None:
        template = template_of(target, left.indices, right, dtype)
        if unproven is not None:
            template = replace(template, statement=replace(template.statement, unproven=unproven))
        remember(_templates, known, template)
    return template if is_general else for_numbers(template, right.operands)


def run(template: Template, operands: Sequence[Any], target: Any) -> None:
    if not target.is_writable:
        write = partial(run, template, operands)
        target.write_through(write, is_new=not template.is_partial)
    elif not (is_tiny(template.work) and _ran_at_once(template, operands, target)):
        record(template, operands, target.variable)


def copy_into(out: Any, source: Any, unproven: Symmetry | None = None) -> None:
    """`out[...] = source` for two tensors, with broadcasting."""
    assign(whole(out), lined_up(source, out.shape), out.dtype, unproven)


def whole(tensor: Any) -> Access:
    return Access(tensor, axis_indices(tensor.ndim))


def lined_up(tensor: Any, shape: tuple[int, ...]) -> Access:
    """As it broadcasts to this shape. An axis that does so gets an index of its own."""
    first = len(shape) - tensor.ndim
    axes = zip(axis_indices(len(shape))[first:], tensor.shape, shape[first:], strict=True)
    return Access(tensor, tuple(i if n == full else Index(f"{i}_1") for i, n, full in axes))


@cache
def axis_indices(count: int) -> tuple[Index, ...]:
    return tuple(Index("ijklmnpq"[n] if n < 8 else f"i{n}") for n in range(count))


def writable_at_hand(target: Base) -> Array | None:
    """A tiny tensor's own memory, unless recorded work or a launch has a say in it."""
    variable, view = target.variable, target.signature.view
    if is_recorded(variable) or variable.failure is not None:
        return None
    if variable.contents is None:
        variable.contents = variable.signature.new_contents()
    contents = variable.contents
    if contents.host is None and not (
        contents.is_untouched and (not view or contents.stays_on_host)
    ):
        return None
    memory: Array = contents.writable()
    return memory if view is None else view.of(memory)


def alias_of(tensor: Base) -> Any:
    """Another object for the same tensor, to plan with."""
    alias = new_tensor(tensor.signature)
    alias.name = tensor.name
    return alias


def remember(known: dict[Any, Any], key: Hashable, value: Any) -> None:
    if len(known) >= _MOST_KNOWN:
        known.clear()
    known[key] = value


def coincidences(operands: Sequence[Any]) -> list[Any]:
    """Which operands are one, which proofs of symmetry use, and which numbers may be booleans."""
    first: dict[object, int] = {}
    identities = (id(x) if isinstance(x, Base) else repr(x) for x in operands)
    same = [first.setdefault(one, len(first)) for one in identities]
    return [*same, *(type(x) is int and x in (0, 1) for x in operands)]


def _ran_at_once(template: Template, operands: Sequence[Any], target: Any) -> bool:
    arrays: list[Any] = [None]
    for position, dtype in template.inputs:
        x = operands[position]
        if dtype is not None:
            arrays.append(element(x, dtype))
        elif (array := at_hand(x)) is None:
            return False
        else:
            arrays.append(x.signature.as_in_statement(array))
    if (memory := writable_at_hand(target)) is None:
        return False
    arrays[0] = target.signature.as_in_statement(memory)
    quietly(template.evaluate, arrays)
    return True
