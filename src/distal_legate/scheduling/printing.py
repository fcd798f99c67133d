"""Prints a nest as the loops that it stands for."""

from itertools import groupby

import numpy as np

from distal_legate.notation.index import Index, listed, printable
from distal_legate.scheduling.nest import Nest
from distal_legate.scheduling.relations import Rotate, Split


def nest_text(nest: Nest) -> str:
    """The loops, where tensors are communicated, and the statement."""
    lines: list[str] = []
    depth = 0
    for kind, loops in _groups(nest):
        lines.append(f"{'  ' * depth}{kind} {listed(loops)}:")
        depth += 1
        operands = nest.statement.operands
        if names := {operands[slot].name: 0 for slot, at in nest.communicated if at == loops[-1]}:
            lines.append(f"{'  ' * depth}communicate {listed(names)}")
    body = _body(nest)
    if len(body) == 1 and lines and lines[-1].endswith(":"):
        lines[-1] += f" {body[0]}"
    else:
        lines += ["  " * depth + line for line in body]
    return printable("\n".join(lines))


def schedule_text(nest: Nest) -> str:
    """The loops, then how they give the statement's indices."""
    lines = [nest_text(nest)]
    if nest.relations:
        lines.append(f"where {'; '.join(map(str, nest.relations))}")
    if nest.is_balanced:
        lines.append(
            f"with cuts that balance the {'work' if nest.statement.is_sparse else 'unique part'}"
        )
    if nest.machine:
        lines.append(f"on {nest.machine}")
    return printable("\n".join(lines))


def _groups(nest: Nest) -> list[tuple[str, list[Index]]]:
    """Runs of loops that share a line."""
    chunks = {r.outer for r in nest.relations if isinstance(r, Split)}
    chunks |= {r.rotated for r in nest.relations if isinstance(r, Rotate)}
    ends = {loop for _, loop in nest.communicated} | (chunks - {*nest.distributed, *nest.leaf})
    line_of = {loop: len(ends.intersection(nest.loops[:at])) for at, loop in enumerate(nest.loops)}
    runs = groupby(nest.loops, lambda loop: (_kind(nest, loop), line_of[loop]))
    return [(kind, list(loops)) for (kind, _), loops in runs]


def _kind(nest: Nest, loop: Index) -> str:
    if loop in nest.distributed:
        return "distributed for"
    if loop == nest.parallel:
        return "parallel for"
    if loop in nest.leaf:
        return f"{getattr(nest.method, '__name__', nest.method)} for"
    return "for"


def _body(nest: Nest) -> list[str]:
    statement = nest.statement
    lines = [
        f"{statement.name_of(t)} = {statement.text_of(t.terms)}" for t in statement.temporaries
    ]
    if statement.operator is not np.add:
        return [*lines, str(statement)]
    return [
        *lines,
        f"{statement.name_of(statement.target)} += {statement.text_of(statement.terms)}",
    ]
