"""Chooses a sparse statement's processors and leaf, and keeps the plan while the patterns stay."""

import weakref
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any, NamedTuple

from distal_legate.compiler.sparse.on_gpus import (
    GpuAssembled,
    GpuScattered,
    demand_of,
    planned_for_gpus,
)
from distal_legate.compiler.sparse.results import Assembled, Scattered
from distal_legate.compiler.sparse.sources import Sources
from distal_legate.planning.devices import uses_gpus
from distal_legate.planning.sparse.devices import obstacle_in_statement
from distal_legate.runtime import agreement
from distal_legate.scheduling.nest import Nest
from distal_legate.scheduling.printing import schedule_text
from distal_legate.storage.hardware import Hardware


class Choice(NamedTuple):
    planned: Assembled | Scattered
    #: Why it runs on CPUs, if it was meant for GPUs.
    obstacle: str | None = None


_MOST_PLANS = 256
_plans: OrderedDict[object, Choice] = OrderedDict()


def chosen(sources: Sources, hardware: Hardware, wants_gpus: bool) -> Choice:
    nest = sources.nest
    key = (nest, hardware, wants_gpus, *map(weakref.ref, sources.patterns.values()))
    choice = _plans.pop(key, None)
    if choice is None:
        shapes = [(o.shape, o.dtype, o.distribution, o.format) for o in nest.statement.operands]
        agreement.check_same(f"The statement {nest.statement}", (schedule_text(nest), shapes))
        choice = _choose(sources, hardware, wants_gpus)
    _plans[key] = choice
    if len(_plans) > _MOST_PLANS:
        _plans.popitem(last=False)
    return choice


def runs_on_gpus(nest: Nest, tensors: Sequence[Any], hardware: Hardware) -> bool:
    if not (hardware.gpus and uses_gpus(nest, hardware)):
        return False
    return chosen(Sources(nest, [x.contents for x in tensors]), hardware, True).obstacle is None


def described(nest: Nest, tensors: Sequence[Any], hardware: Hardware) -> list[str]:
    """The lines of `explain` on processors and on the leaf, for the patterns that the tensors have.

    The first is left out if CPUs are all that there is and all that was asked for.
    """
    sources, wants_gpus = Sources(nest, [x.contents for x in tensors]), uses_gpus(nest, hardware)
    obstacle, processors = None, "GPUs, of which this process has none"
    if not wants_gpus:
        processors = "CPUs" if hardware.has_cupy else "CPUs, since CuPy is not installed"
    elif hardware.gpus:
        planned, obstacle = chosen(sources, hardware, True)
        if isinstance(planned, GpuScattered | GpuAssembled):
            processors = f"GPUs, {demand_of(planned):.4g} bytes on the fullest"
    else:
        obstacle = obstacle_in_statement(sources.nest.statement, sources.ordering)
    leaf = "generated CUDA, threads over stored positions"
    if obstacle or not wants_gpus:
        leaf = "generated loops"
    if mask := sources.ordering.mask:
        leaf += f", on the pattern of {sources.nest.statement.name_of(mask)}"
    elif sources.ordering.merged is not None:
        leaf += ", counting the pattern and then filling it"
    lines = [
        f"processors: {f'CPUs, since {obstacle}' if obstacle else processors}",
        f"leaf for {nest.statement.name_of(nest.statement.target)}: {leaf}",
    ]
    return lines if hardware.gpus or wants_gpus else lines[1:]


def _choose(sources: Sources, hardware: Hardware, wants_gpus: bool) -> Choice:
    on_gpus = planned_for_gpus(sources, hardware) if wants_gpus else None
    if isinstance(on_gpus, Assembled | Scattered):
        return Choice(on_gpus)
    plan = sources.plan(sources.trees(), hardware.processors, hardware.ranks == 1)
    return Choice(
        (Scattered if plan.ordering.merged is None else Assembled)(plan, hardware), on_gpus
    )
