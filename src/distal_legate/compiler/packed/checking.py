"""Assignments that a packed target may be unable to hold. Each is computed aside and checked.

Unless the symmetry is proven, every mirror image is computed, and they are compared.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, TypeAlias

from distal_legate.compiler.packed import diagonals
from distal_legate.compiler.packed.mirrors import Reference, share_of
from distal_legate.notation.index import Index
from distal_legate.notation.machine import Machine
from distal_legate.notation.statement import TARGET, Factor, Operand, Statement, Term, Use
from distal_legate.notation.symmetry import Symmetric, Symmetry, images
from distal_legate.planning.cost import Cost, in_sequence
from distal_legate.planning.devices import kind_of, may_use_gpus
from distal_legate.planning.packed.cancelling import cancelling
from distal_legate.planning.packed.frames import packed_frame, with_bundles
from distal_legate.runtime.contents import Contents
from distal_legate.scheduling.machine_commands import divide_and_distribute
from distal_legate.scheduling.nest import Method, Nest
from distal_legate.scheduling.substitution import CUPYNUMERIC
from distal_legate.storage.packed.arrangement import arrangement_of

#: Runs a nest on these tensors as it is, with no check.
Runner: TypeAlias = Callable[[Nest, Sequence[Any]], object]


@dataclass(frozen=True)
class Image:
    """The unique part of the result with its axes in another order, in a packed tensor."""

    sign: int
    #: Brings in the target's old values, if the statement leaves or uses any.
    before: Nest | None
    nest: Nest


@dataclass(frozen=True)
class Check:
    #: The groups whose images are compared, and those whose diagonals are computed.
    compared: Symmetry
    weakened: Symmetry
    images: tuple[Image, ...]
    #: Copies the first image to the target.
    after: Nest

    @property
    def nests(self) -> list[Nest]:
        computed = (nest for image in self.images for nest in (image.before, image.nest) if nest)
        return [*computed, self.after]


@dataclass(frozen=True)
class _Scratch:
    """What a runner needs of a tensor."""

    contents: Contents


def needs_check(statement: Statement, method: Method | None = None) -> bool:
    """Whether the statement may be refused for its values, so that it must run at once."""
    if not statement.operands[TARGET].symmetry:
        return False
    return bool(_compared_groups(statement, method) or cancelling(statement))


def checked_cost(nest: Nest, cost: Callable[[Nest], Cost]) -> Cost:
    """The cost of a nest that needs a check, given that of a nest with none."""
    costs = [cost(part) for part in check_of(nest).nests]
    # The last holds the target and one image, as is done while the others are computed.
    return in_sequence(costs, costs[-1].peak_bytes)


def run_checked(nest: Nest, tensors: Sequence[Any], run: Runner) -> None:
    """Run a nest that needs a check. If it fails that, raise and leave the target as it was."""
    check = check_of(nest)
    statement, holder = nest.statement, check.after.statement.operands[1]
    stored, what = arrangement_of(holder), f"The right side of {statement}"
    result = _Scratch(Contents(stored.shape, holder.dtype, stored.layout))
    reference, reference_sign = None, 1
    for image in reversed(check.images):  # so that the result itself comes last
        is_reference = bool(check.compared) and reference is None
        old = None
        if image.before:
            run(image.before, [result, tensors[TARGET]])
            if is_reference and statement.beta and holder.dtype.kind in "fc":
                old = share_of(result.contents)
        run(image.nest, [result, *tensors[1:]])
        if is_reference:
            reference = Reference(statement, check.compared, stored, share_of(result.contents), old)
            reference_sign = image.sign
        elif reference:
            reference.require_like(result.contents, image.sign * reference_sign)
    diagonals.require_zeros(what, result.contents, stored, check.weakened)
    run(check.after, [tensors[TARGET], result])


def _compared_groups(statement: Statement, method: Method | None) -> Symmetry:
    return statement.operands[TARGET].symmetry if callable(method) else statement.unproven


@lru_cache(maxsize=64)
def check_of(nest: Nest) -> Check:
    """The nests that stand for one that needs a check."""
    statement = (nest := with_bundles(nest)).statement
    target, *operands = statement.operands
    compared = _compared_groups(statement, nest.method)
    groups = tuple(dict.fromkeys(compared + cancelling(statement)))
    # An image keeps the diagonal of an antisymmetric group, which must turn out to be zero.
    weakened = tuple(Symmetric(*g.axes) if g in groups else g for g in target.symmetry)
    holder = replace(target, symmetry=weakened)
    trusted = replace(statement, operands=(holder, *operands), snapshot=None, unproven=())

    def image(axes: tuple[int, ...], sign: int) -> Image:
        permuted = Use(TARGET, tuple(statement.target.axes[axis] for axis in axes))
        before = None if statement.overwrites else _copy(holder, target, sign, nest)
        return Image(sign, before, replace(nest, statement=replace(trusted, target=permuted)))

    found = tuple(image(*pair) for pair in images(compared, len(target.shape)))
    return Check(compared, groups, found, _copy(target, holder, 1, nest))


def _copy(into: Operand, source: Operand, sign: int, checked: Nest) -> Nest:
    """On the processors of the checked nest, if it can."""
    axes = tuple(Index(f"i{axis}") for axis in range(len(into.shape)))
    terms, sizes = (Term(sign, (Factor(Use(1, axes)),)),), tuple(zip(axes, into.shape, strict=True))
    copy = Statement((into, source), Use(TARGET, axes), 0, terms, sizes, into.dtype)
    nest = with_bundles(replace(Nest.of(copy), is_balanced=True))
    # It has no chunks in which to pass through a GPU, so it must be free to leave one that is full.
    follows = packed_frame(nest).may_leave_gpus and may_use_gpus(checked)
    kind = kind_of(checked) if follows and checked.method != CUPYNUMERIC else "cpu"
    machine = Machine(math.prod(checked.grid), kind=kind)
    return divide_and_distribute(nest, nest.loops[0], Index("o"), Index("i"), machine)
