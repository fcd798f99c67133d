"""Decides whether a call is worth a launch."""

from distal_legate.einsum.binding import volume
from distal_legate.einsum.operands import Kind
from distal_legate.einsum.ordering import follow
from distal_legate.einsum.problem import Problem
from distal_legate.options import delegation_threshold
from distal_legate.runtime.access import available

#: The flops that take as long as moving one element to or from memory.
FLOPS_PER_ELEMENT = 40


def work(problem: Problem) -> int:
    """The flops along the problem's path, or the worth of its memory traffic if that is more."""
    flops = sum(
        volume(problem, step.looped) * (len(step.positions) - (step.looped == step.kept))
        for step in follow(problem.inputs, problem.output, problem.path)
    )
    elements = sum(volume(problem, set(term)) for term in (*problem.inputs, problem.output))
    return max(flops, FLOPS_PER_ELEMENT * elements)


def is_delegated(kind: Kind, work: int, machine: object) -> bool:
    if kind is not Kind.HOST:
        return False
    if machine is None and work < delegation_threshold():
        return True
    return not available()
