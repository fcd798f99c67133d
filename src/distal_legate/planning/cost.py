"""What a plan costs, read from its calls and its flows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from distal_legate.notation.statement import Temporary, Use
from distal_legate.planning.accesses import functions_of
from distal_legate.planning.devices import machines_of
from distal_legate.planning.flows import Flow, WrittenFlow
from distal_legate.planning.memory import resident_bytes, working_bytes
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


def cost_of(plan: Plan, network: Network) -> Cost:
    flops, traffic = point_flops(plan), messages_of(plan)
    computing = np.maximum(flops / network.flop_rate, _touched(plan) / network.memory_bandwidth)
    links = [(network, messages) for messages in traffic]
    if nested := next((one for one in machines_of(plan.frame.nest) if one.each), None):
        node = respace(np.arange(plan.places), plan.places, math.prod(nested.grid))
        levels = (zip((network, network.inner), _by_level(m, node), strict=True) for m in traffic)
        links = [link for level in levels for link in level]
    seconds = computing.max() + sum(
        link.seconds(m.source, m.destination, m.size, m.group, m.reduces) for link, m in links
    )
    return Cost(
        flops=round(flops.sum()),
        bytes_moved=bytes_moved(plan),
        messages=sum(len(messages.size) for messages in traffic),
        peak_bytes=round((resident_bytes(plan) + working_bytes(plan)).max()),
        seconds=float(seconds),
        peak_flops=round(flops.max()),
    )


def bytes_moved(plan: Plan) -> int:
    """It lists no pieces, so it is much quicker than the whole cost."""
    refreshed = sum(messages.size.sum() for messages in _refreshes(plan))
    return round(sum(flow.bytes_moved for flow in plan.flows) + refreshed)


def in_sequence(costs: Sequence[Cost], kept_bytes: int = 0) -> Cost:
    """Of statements that run one after another, while a point keeps this much besides."""
    sums = {name: sum(vars(cost)[name] for cost in costs) for name in vars(costs[0])}
    return Cost(**sums | {"peak_bytes": kept_bytes + max(cost.peak_bytes for cost in costs)})


def point_flops(plan: Plan) -> Floats:
    """Multiplications and additions of elements, at each point."""
    statement, calls = plan.statement, plan.calls
    flops = np.zeros(len(calls.step))
    started: set[Use | Temporary] = {statement.target} if statement.beta else set()
    for term, into, count in plan.frame.products(calls):
        adds = into in started or not set(term.indices) <= set(into.indices)
        started.add(into)
        flops += (max(len(term.factors) - 1, 0) + adds) * count
        for function in functions_of(term):
            flops += calls.counts(function.indices, float) * (count > 0)
    return totals(calls.point, flops, plan.points)


def messages_of(plan: Plan) -> list[Messages]:
    """Those of each flow, and then those that bring each target to its replicas."""
    return [*map(_messages, plan.flows), *_refreshes(plan)]


def _messages(flow: Flow) -> Messages:
    pieces = flow.pieces
    far, epoch = (pieces.holder != pieces.place) & (flow.moved > 0), flow.needs.epoch[pieces.need]
    # Points that take only part of a box do not take the same part.
    taker = np.where(flow.moved < pieces.boxes.volumes, pieces.need + 1, 0)
    group = row_keys(c[far] for c in (epoch, pieces.holder, taker, *pieces.boxes.columns))
    holder, place, size = pieces.holder[far], pieces.place[far], flow.moved[far]
    if isinstance(flow, WrittenFlow):
        return Messages(place, holder, flow.bytes_of(size), group, reduces=True)
    return Messages(holder, place, flow.bytes_of(size), group)


def _refreshes(plan: Plan) -> list[Messages]:
    found = []
    for *_, dtype, home in (plan.arrays[flow.array] for flow in plan.writes if not flow.is_carry):
        copy = np.flatnonzero((home.tiles.volumes > 0) & ~home.is_original)
        first, replica = (respace(p, home.points, plan.places) for p in (home.original(copy), copy))
        found.append(
            Messages(first, replica, home.tiles.volumes[copy] * float(dtype.itemsize), first)
        )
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


def _touched(plan: Plan) -> Floats:
    """The bytes that each point's leaves read and write at the least."""
    touched = np.zeros(plan.points)
    for flow in plan.flows:
        touched += totals(flow.needs.point, flow.bytes_of(flow.needs.boxes.volumes), plan.points)
    return touched
