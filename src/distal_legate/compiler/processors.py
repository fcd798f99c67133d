"""The lines of `explain` that say where a statement runs."""

from collections.abc import Sequence
from typing import Any

from distal_legate.compiler.sparse.patterns import summaries_for
from distal_legate.compiler.unpacking import unpacked
from distal_legate.planning.devices import uses_gpus, with_default_leaf
from distal_legate.planning.lowering import lowering_of
from distal_legate.planning.plan import frame_of
from distal_legate.planning.sparse.frame import SparseFrame
from distal_legate.scheduling.nest import Nest
from distal_legate.storage.hardware import Hardware


def described(nest: Nest, tensors: Sequence[Any], hardware: Hardware) -> list[str]:
    """The processors, unless CPUs are all that there is and was asked for, and a sparse leaf."""
    nest = with_default_leaf(copies.nest if (copies := unpacked(nest)) else nest, hardware)
    patterns, wants_gpus = summaries_for(nest.statement, tensors), uses_gpus(nest, hardware)
    frame = frame_of(nest, patterns)
    obstacle, processors = frame.obstacle(), "GPUs, of which this process has none"
    if not wants_gpus:
        obstacle, processors = (
            None,
            "CPUs" if hardware.has_cupy else "CPUs, since CuPy is not installed",
        )
    elif hardware.gpus:
        _, device, _, size, obstacle = lowering_of(nest, hardware, patterns)
        processors = f"GPUs, {size:.4g} bytes on the fullest"
        processors += ", streamed from the host" if device.streams else ""
    lines = [f"processors: {f'CPUs, since {obstacle}' if obstacle else processors}"]
    if not (hardware.gpus or wants_gpus):
        lines = []
    if isinstance(frame, SparseFrame):
        leaf, ordering = "generated loops", frame.walk.ordering
        if wants_gpus and not obstacle:
            leaf = "generated CUDA, threads over stored positions"
        if ordering.mask:
            leaf += f", on the pattern of {frame.statement.name_of(ordering.mask)}"
        elif ordering.merged is not None:
            leaf += ", counting the pattern and then filling it"
        lines.append(f"leaf for {nest.statement.name_of(nest.statement.target)}: {leaf}")
    return lines
