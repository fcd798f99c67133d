"""Where the values of a program lie on several ranks, so that each step is planned from there."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from distal_legate.compiler.graph.operations import Place
from distal_legate.compiler.graph.signatures import Signature
from distal_legate.notation.distribution import Distribution, Layout
from distal_legate.notation.machine import Machine
from distal_legate.scheduling.nest import Nest
from distal_legate.storage.hardware import Hardware
from distal_legate.storage.homes import home_of, spread_layout
from distal_legate.storage.overlaps import layout_of_view

#: For each slot of a step, where its tensor lies if it has no distribution and lies somewhere.
Lying: TypeAlias = tuple[Layout | None, ...]


def matters(hardware: Hardware) -> bool:
    """On GPUs, Legion decides which memories have a tensor."""
    return hardware.ranks > 1 and not hardware.gpus


def layout_of(contents: Any) -> Layout | None:
    """Of any value that a graph holds."""
    home = getattr(contents, "lies_at", None)
    return home and home.layout


def layout_at(
    place: Place, signature: Signature, lying: Layout | None, hardware: Hardware
) -> Layout | None:
    """Of a part of a value that is not on the host, or of all of it. `lying` is the value's."""
    if not (signature.is_plain and signature.shape):
        return None
    layout = signature.distribution.layout if signature.distribution else lying
    if place.part is None:
        return layout
    home = home_of(layout or spread_layout(signature.shape, hardware.processors), signature.shape)
    return layout_of_view(place.part, signature.stored, home) if place.part.shape else None


def placed(nest: Nest, layouts: Mapping[int, Layout | None]) -> Nest:
    """The nest, with those of its slots that have no distribution placed at these layouts."""
    operands = nest.statement.operands
    homes = tuple(
        (slot, _as_distribution(layout, len(operands[slot].shape)))
        for slot, layout in layouts.items()
        if layout and not operands[slot].distribution
    )
    return replace(nest, placed=homes)


def inherited(signature: Signature, signatures: Sequence[Signature], lying: Lying) -> Layout | None:
    """A new tensor that is written in parts lies as an operand of its shape does."""
    pairs = zip(signatures, lying, strict=True)
    return next((layout for one, layout in pairs if layout and one.shape == signature.shape), None)


def _as_distribution(layout: Layout, ndim: int) -> Distribution:
    somewhere = Distribution("->" + "0" * len(layout.grid), Machine(*layout.grid))
    return somewhere.with_layout(layout, ndim)
