"""What phases cost, read from the stages that would run."""

from collections.abc import Iterable
from functools import reduce
from typing import Any

import numpy as np

from distal_legate.linalg.grid.layout import Layers
from distal_legate.linalg.grid.phases import AxisSpan, BufferPart, Stage
from distal_legate.planning.cost import Cost
from distal_legate.planning.network import Network


def cost_of(stages: Iterable[Stage], layers: Layers, network: Network) -> Cost:
    """Each phase takes as long as its busiest point does. The buffers are not counted."""
    flops, moved, messages, seconds = np.zeros(layers.grid), 0.0, 0, 0.0
    for phase in (phase for stage in stages for phase in stage):
        flops += phase.flops
        seconds += np.max(phase.flops) / network.flop_rate
        for part in phase.parts:
            if part.source is None or part.is_fetched:
                continue
            own = _own_volumes(part, part.source)
            far = np.broadcast_to(part.volumes - own, layers.grid)
            if not (total := far.sum()):
                continue
            item = layers.buffers[part.buffer][0].dtype.itemsize
            counts = (part.senders - (own > 0)) * (far > 0)
            moved, messages = moved + total * item, messages + int(counts.sum())
            copies = total / np.broadcast_to(part.source.volumes, layers.grid).sum()
            busiest = far.argmax()
            size = far.flat[busiest] * item / counts.flat[busiest]
            seconds += counts.flat[busiest] * _multicast(network, size, max(round(copies), 1))
    return Cost(
        flops=round(flops.sum()),
        bytes_moved=round(moved),
        messages=messages,
        peak_bytes=0,
        seconds=float(seconds),
        peak_flops=round(flops.max()),
    )


def _own_volumes(read: BufferPart, written: BufferPart) -> Any:
    """How much of its box each point wrote itself."""
    sizes = (
        AxisSpan(np.maximum(one.lo, other.lo), np.minimum(one.hi, other.hi)).size
        for one, other in zip(read.spans, written.spans, strict=True)
    )
    return reduce(np.multiply, sizes, 1.0) * (read.where & written.where)


def _multicast(network: Network, size: float, receivers: int) -> float:
    root = np.zeros(receivers, np.int64)
    sizes = np.full(receivers, size)
    return network.seconds(root, np.arange(1, receivers + 1), sizes, root, reduces=False)
