"""The ways to a result that GPUs have, with all that a statement needs in their framebuffers."""

from distal_legate.compiler.sparse.results import Assembled, Outputs, Scattered
from distal_legate.compiler.sparse.sources import Sources
from distal_legate.leaves.gpu.sparse.scatter import GpuScatterLeaf
from distal_legate.leaves.gpu.sparse.union import GpuUnionLeaf
from distal_legate.planning import devices, gpu_programs
from distal_legate.planning.launches import Program
from distal_legate.planning.sparse import program as programs
from distal_legate.planning.sparse.assembly import laid_out
from distal_legate.planning.sparse.devices import obstacle_in_statement, obstacle_in_union
from distal_legate.planning.sparse.shares import Shares
from distal_legate.storage.hardware import Hardware


class GpuScattered(Scattered):
    @property
    def largest_programs(self) -> list[Program]:
        return [] if 0 in self.shape else [self.program]

    def _scattering(self, shares: Shares) -> Program:
        leaf, memories = GpuScatterLeaf(self.plan, shares), devices.memories_of(self.hardware)
        program = programs.scattering(self.plan, shares, leaf, memories)
        return gpu_programs.sparse_for_gpus(program, self.hardware)


class GpuAssembled(Assembled):
    @property
    def largest_programs(self) -> list[Program]:
        """As if no two operands shared a coordinate, since the count comes too late to go back."""
        if not self.assembler.sequence:
            return []
        most = self.leaf.states({n: self.leaf.entries[n] for n in self.assembler.sequence})
        filled = self._filled(laid_out(self.plan, self.assembler, most))
        return [
            self._writing(self.leaf.count, [self._counted()]),
            self._writing(self.leaf.fill, filled),
        ]

    def _leaf(self) -> GpuUnionLeaf:
        return GpuUnionLeaf(self.plan, self.assembler)

    def _writing(self, leaf: programs.Leaf, outputs: Outputs) -> Program:
        program = super()._writing(leaf, outputs)
        return gpu_programs.sparse_for_gpus(program, self.hardware, self.leaf.rooms)


def demand_of(planned: GpuScattered | GpuAssembled) -> int:
    """The bytes in the fullest framebuffer."""
    return max((one.demand.size for one in planned.largest_programs if one.demand), default=0)


def planned_for_gpus(sources: Sources, hardware: Hardware) -> GpuScattered | GpuAssembled | str:
    """Or else the reason why the statement runs on CPUs."""
    if why := obstacle_in_statement(sources.nest.statement, sources.ordering):
        return why
    plan = sources.plan(sources.trees(), hardware.gpus, hardware.gpus == 1)
    planned = (GpuScattered if plan.ordering.merged is None else GpuAssembled)(plan, hardware)
    if isinstance(planned, GpuAssembled) and (why := obstacle_in_union(plan, planned.assembler)):
        return why
    if (size := demand_of(planned)) > hardware.framebuffer:
        return f"it needs {size:.4g} bytes on a GPU, and a plan may take {hardware.framebuffer:.4g}"
    return planned
