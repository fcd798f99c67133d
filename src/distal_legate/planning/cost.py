"""What a plan costs, read from its calls and its flows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from distal_legate.notation.index import distinct
from distal_legate.notation.statement import Temporary, Use
from distal_legate.planning.accesses import functions_of
from distal_legate.planning.footprint import resident_bytes, working_bytes
from distal_legate.planning.network import Network
from distal_legate.planning.plan import Plan
from distal_legate.storage.boxes import Floats, Ints, Mask, row_keys, totals
from distal_legate.storage.hardware import respace


@dataclass(frozen=True)
class Cost:
    flops: int
    #: In total, between different points of the grid.
    bytes_moved: int
    messages: int
    #: The most that one point holds: its own tiles, fetched boxes, staging and temporaries.
    peak_bytes: int
    #: A model, not a measurement. See `Network`.
    seconds: float
    #: The flops of the busiest point.
    peak_flops: int

    def __str__(self) -> str:
        return (
            f"{self.flops:.4g} flops, {self.bytes_moved:.4g} bytes moved in {self.messages} "
            f"messages, {self.peak_bytes:.4g} bytes on the fullest point, "
            f"{self.seconds:.3g} s by the model"
        )


@dataclass(frozen=True, eq=False)
class Messages:
    """Transfers between different places. Those of a group carry the same box."""

    source: Ints
    destination: Ints
    size: Floats
    group: Ints
    reduces: bool = False


class Usage(NamedTuple):
    """What a plan asks of its machine."""

    #: At each point. The bytes are what its leaves read and write.
    flops: Floats
    touched: Floats
    #: The bytes at each place.
    held: Floats
    traffic: list[Messages]


def cost_of(plan: Plan, network: Network) -> Cost:
    held = resident_bytes(plan) + working_bytes(plan)
    usage = Usage(point_flops(plan), _touched_bytes(plan), held, messages_of(plan))
    return priced(usage, plan.nodes, network)


def priced(usage: Usage, nodes: int | None, network: Network) -> Cost:
    flops, touched, held, traffic = usage
    computing = np.maximum(flops / network.flop_rate, touched / network.memory_bandwidth)
    links = [(network, messages) for messages in traffic]
    if nodes:
        node = respace(np.arange(len(held)), len(held), nodes)
        levels = (zip((network, network.inner), _by_level(m, node), strict=True) for m in traffic)
        links = [link for level in levels for link in level]
    seconds = computing.max() + sum(
        link.seconds(m.source, m.destination, m.size, m.group, m.reduces) for link, m in links
    )
    return Cost(
        flops=round(flops.sum()),
        bytes_moved=sum(round(messages.size.sum()) for messages in traffic),
        messages=sum(len(messages.size) for messages in traffic),
        peak_bytes=round(held.max()),
        seconds=float(seconds),
        peak_flops=round(flops.max()),
    )


def in_sequence(costs: Sequence[Cost], kept_bytes: int = 0) -> Cost:
    """Of statements that run one after another, while a point keeps this much besides."""
    sums = {name: sum(vars(cost)[name] for cost in costs) for name in vars(costs[0])}
    return Cost(**sums | {"peak_bytes": kept_bytes + max(cost.peak_bytes for cost in costs)})


def point_flops(plan: Plan) -> Floats:
    """Multiplications and additions of elements, at each point."""
    statement, calls = plan.statement, plan.calls
    flops = np.zeros(len(calls.step))
    started: set[Use | Temporary] = {statement.target} if statement.beta else set()
    for term, into, once in statement.products():
        indices = distinct((*into.indices, *term.indices))
        adds = into in started or len(indices) > len(into.indices)
        started.add(into)
        if all(statement.extents[index] for index in indices):
            each = max(len(term.factors) - 1, 0) + adds
            flops += each * calls.at_origin(once) * calls.counts(indices, np.float64)
            for function in functions_of(term):
                flops += calls.at_origin(once) * calls.counts(function.indices, np.float64)
    return totals(calls.point, flops, plan.points)


def messages_of(plan: Plan) -> list[Messages]:
    found = []
    for flow in (*plan.reads, *plan.writes):
        pieces, place = flow.pieces, plan.place_of(flow)
        far = pieces.holder != place
        epoch = flow.needs.epoch[pieces.need]
        group = row_keys(c[far] for c in (epoch, pieces.holder, *pieces.boxes.columns))
        ends = (place[far], pieces.holder[far])
        size = plan.bytes_of(flow, pieces.boxes.volumes[far])
        writes = flow.target is not None
        found.append(Messages(*(ends if writes else ends[::-1]), size, group, writes))
    for flow in plan.writes:
        home, item = flow.home, plan.statement.operands[flow.use.slot].dtype.itemsize
        copy = np.flatnonzero((home.tiles.volumes > 0) & ~home.is_original)
        first, replica = (respace(p, home.points, plan.places) for p in (home.original(copy), copy))
        found.append(Messages(first, replica, home.tiles.volumes[copy] * float(item), first))
    return found


def _by_level(messages: Messages, node: Ints) -> tuple[Messages, Messages]:
    """Between nodes, and inside them. A box enters or leaves a node once, through one point."""
    turn = -1 if messages.reduces else 1
    root, leaf = (messages.source, messages.destination)[::turn]
    visit = row_keys([messages.group, node[leaf]]) if len(leaf) else leaf
    _, first, row = np.unique(visit, return_index=True, return_inverse=True)
    gateway = np.where(node[leaf] == node[root], root, leaf[first][row])

    def part(rows: Mask, roots: Ints, group: Ints) -> Messages:
        source, destination = (roots[rows], leaf[rows])[::turn]
        return Messages(source, destination, messages.size[rows], group[rows], messages.reduces)

    crosses = (gateway == leaf) & (gateway != root)
    return part(crosses, root, messages.group), part(~crosses, gateway, visit)


def _touched_bytes(plan: Plan) -> Floats:
    """What each point's leaves read and write at the least."""
    return sum(
        (
            totals(flow.needs.point, plan.bytes_of(flow, flow.needs.boxes.volumes), plan.points)
            for flow in (*plan.reads, *plan.writes)
        ),
        np.zeros(plan.points),
    )
