"""Reads an expression's tokens into a tree, in which a chain of sums or of products is one node."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from distal_legate.notation.expression import Expression, Reduction
from distal_legate.notation.functions import arity
from distal_legate.notation.index import Index

MAX_DEPTH = 100


@dataclass(eq=False)
class Node:
    #: A function, a literal power or a reduction. None for an operand.
    token: Any
    children: "list[Node]" = field(default_factory=list)
    #: An operand's place among the expression's operands.
    position: int = -1
    #: A tensor's indices. None for a number, and for a function.
    axes: tuple[Index, ...] | None = None
    #: All that occur in it, in order.
    indices: dict[Index, None] = field(default_factory=dict)
    depth: int = 0

    @property
    def is_number(self) -> bool:
        return self.token is None and self.axes is None

    def adopt(self, child: "Node") -> "Node":
        self.children.append(child)
        self.indices |= child.indices
        self.depth = max(self.depth, child.depth + 1)
        if self.depth > MAX_DEPTH:
            raise ValueError(
                f"The expression nests over {MAX_DEPTH} brackets and functions, which is the "
                "limit. Assign some of its parts to tensors first."
            )
        return self


def parsed(expression: Expression) -> Node:
    stack: list[Node] = []
    position = 0
    for token in expression.tokens:
        if type(token) is tuple or isinstance(token, type):
            axes = None if isinstance(token, type) else tuple(map(Index, token))
            stack.append(Node(None, [], position, axes, dict.fromkeys(axes or ())))
            position += 1
            continue
        count = 1 if isinstance(token, str | Reduction) else arity(token)
        stack[-count:] = [_joined(token, stack[-count:])]
    return stack[0]


def _joined(token: Any, children: list[Node]) -> Node:
    if inner := next((x.token for x in children if isinstance(x.token, Reduction)), None):
        raise TypeError(f"{inner.name} takes the whole right side. Assign it to a tensor first.")
    if token is np.subtract:
        token, children = np.add, [children[0], Node(np.negative).adopt(children[1])]
    first, *others = children
    is_chain = token is first.token and (token is np.add or token is np.multiply)
    node = first if is_chain else Node(token).adopt(first)
    for child in others:
        node.adopt(child)
    return node
