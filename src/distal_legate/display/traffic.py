"""A plan's messages, sorted by the tensor that they carry and the step at which they go."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from distal_legate.display.ownership import owners_in
from distal_legate.planning.cost import Messages, messages_of
from distal_legate.planning.flows import Flow
from distal_legate.planning.plan import Plan
from distal_legate.storage.boxes import Ints


class Holdings(NamedTuple):
    """The pieces that are in use: where each is used, and the point of its home that owns it."""

    place: Ints
    owner: Ints


@dataclass(frozen=True, eq=False)
class Stream:
    """The messages of one use of a tensor."""

    name: str
    flow: Flow
    messages: Messages
    #: The step of each message. A read comes before its epoch's first, and a write after its last.
    step: Ints
    #: The place that uses each piece of the flow.
    place: Ints

    def at(self, step: int) -> Messages:
        every, now = self.messages, self.step == step
        ends = every.source[now], every.destination[now]
        return Messages(*ends, every.size[now], every.group[now], every.reduces)

    def holdings(self, step: int) -> Holdings:
        flow = self.flow
        now = flow.needs.epoch[flow.pieces.need] == step // flow.period
        firsts = flow.pieces.boxes.lo[now][:, flow.axes]
        owner = owners_in(flow.home, firsts) if now.any() else self.place[now]
        return Holdings(self.place[now], owner)


def streams_of(plan: Plan) -> list[Stream]:
    """The reads, the write, and the copying of the result to its replicas if it has any."""
    *traffic, refresh = messages_of(plan)
    streams = []
    for flow, messages in zip(plan.flows, traffic, strict=True):
        place = flow.pieces.place
        epoch = flow.needs.epoch[flow.pieces.need][flow.pieces.holder != place]
        step = epoch * flow.period + (flow.period - 1 if messages.reduces else 0)
        streams.append(Stream(plan.statement.name_of(flow.use), flow, messages, step, place))
    if len(refresh.size):
        result, last = streams[-1], np.full(len(refresh.size), plan.steps - 1)
        streams.append(Stream(f"copies of {result.name}", result.flow, refresh, last, result.place))
    return streams


def pattern_of(messages: Messages, grid: tuple[int, ...]) -> str:
    """What one step's messages amount to."""
    if not len(messages.size):
        return "stays"
    fan = int(np.unique(messages.group, return_counts=True)[1].max())
    if messages.reduces:
        return f"reduce from {fan}" if fan > 1 else "send to owner"
    if fan > 1:
        return f"broadcast to {fan}"
    ends = messages.source, messages.destination
    if any(len(np.unique(end)) < len(end) for end in ends):
        return "exchange"
    source, destination = (np.transpose(np.unravel_index(end, grid)) for end in ends)
    offsets = (destination - source) % grid
    is_ring = np.isin(messages.source, messages.destination).all()
    return "shift" if is_ring and (offsets == offsets[0]).all() else "one to one"
