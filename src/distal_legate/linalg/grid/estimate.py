"""Runs a method for a grid on tensors that have no values, and adds up what it would cost."""

import weakref
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from distal_legate.linalg.grid.choice import Grid
from distal_legate.linalg.grid.cost import cost_of
from distal_legate.linalg.grid.dealing import rounds_for
from distal_legate.linalg.grid.layout import Layers
from distal_legate.linalg.grid.phases import Stage
from distal_legate.linalg.grid.script import Method
from distal_legate.linalg.grid.site import Site
from distal_legate.linalg.grid.step import Pivoted, Step
from distal_legate.linalg.grid.workspace import Workspace
from distal_legate.notation.distribution import Layout, Partitioned
from distal_legate.notation.dtypes import Array, DType
from distal_legate.planning.cost import Cost, in_sequence
from distal_legate.planning.network import Network
from distal_legate.storage.boxes import Ints
from distal_legate.tensor.tensor import Tensor

NO_COST = Cost(flops=0, bytes_moved=0, messages=0, peak_bytes=0, seconds=0.0, peak_flops=0)
#: The copies of its operand that LAPACK's `eigh` and SVD work in.
_WORKSPACE = 3


class Estimate(Site):
    """A tensor or a workspace counts towards the peak from its first use until it is dropped."""

    def __init__(self, grid: Grid, height: int, network: Network) -> None:
        super().__init__(grid, height)
        self.network, self.total = network, NO_COST
        self._held: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()

    def add(self, cost: Cost) -> None:
        """Its peak is what it needs besides all that is held."""
        self.total = in_sequence([self.total, in_sequence([cost], sum(self._held.values()))])

    def hold(self, holder: Any, size: int) -> None:
        self._held[holder] = size

    def use(self, tensor: Tensor) -> int:
        """Gives the bytes of the largest piece of what it is a view of."""
        base = tensor.signature.base
        share = -(-base.nbytes // self.machine.size)
        if base.distribution is not None:
            whole = Tensor(base.shape, base.dtype, base.distribution, symmetry=base.symmetry)
            share = int(whole.piece_sizes().max()) * base.dtype.itemsize
        self.hold(tensor.variable, share)
        return share

    def move(self, size: int, passing: int) -> None:
        """These bytes go from everywhere to everywhere."""
        points, network = self.machine.size, self.network
        far = size * (points - 1) // points
        seconds = far / points / network.bandwidth + (points - 1) * network.overhead
        self.add(Cost(0, far, points * (points - 1), passing, seconds + network.latency, 0))

    def as_stored(self, operand: Tensor) -> Tensor:
        """A view is copied first."""
        if operand.signature.view is None:
            return self.dense(operand)
        return self._copy(operand)

    def dense(self, operand: Tensor) -> Tensor:
        self.use(operand)
        return operand if operand.signature.is_plain else self._copy(operand)

    def random(self, shape: tuple[int, int], dtype: DType, seed: int) -> Tensor:
        return self.new(shape, dtype)

    def workspace(self, title: str, layers: Layers, kinds: Collection[str]) -> Workspace:
        return _Estimated(self, title, layers, kinds)

    def assign(self, left: Any, right: Any) -> None:
        chosen = self.scheduled(left, right)
        tensors = {id(x.variable): x for x in chosen.tensors if isinstance(x, Tensor)}
        own, cost = sum(map(self.use, tensors.values())), chosen.cost(self.network)
        self.add(replace(cost, peak_bytes=max(cost.peak_bytes - own, 0)))

    def read(self, value: Callable[[], Any], usually: Any) -> Any:
        return usually

    def write(self, result: Tensor, values: Any) -> None:
        self.use(result)

    def on_point(
        self,
        function: Callable[..., None],
        operand: Tensor,
        results: Sequence[Tensor],
        flops: float,
    ) -> None:
        tensors = [self.as_stored(operand), *results]
        size = sum(x.size * x.dtype.itemsize for x in tensors)
        for tensor in results:
            self.use(tensor)
        self.move(size, size + _WORKSPACE * tensors[0].nbytes)
        self.add(Cost(round(flops), 0, 0, 0, flops / self.network.flop_rate, round(flops)))

    def _copy(self, operand: Tensor) -> Tensor:
        self.use(operand)
        self.move(
            operand.size * operand.dtype.itemsize,
            self.use(copy := Tensor(operand.shape, operand.dtype)),
        )
        return copy


class _Estimated(Workspace):
    def __init__(self, site: Estimate, title: str, layers: Layers, kinds: Collection[str]) -> None:
        self._site, self._numbers = site, np.random.default_rng(0)
        super().__init__(title, layers, kinds)

    def run(self, method: Method, **options: Hashable) -> None:
        def stages() -> Iterator[Stage]:
            for one in method(self._script.steps, **options):
                yield from (
                    one.stages(self.pivots_of(one.step)) if isinstance(one, Pivoted) else [one]
                )

        self._site.add(cost_of(stages(), self.layers, self._site.network))

    def run_on(
        self, operand: Tensor, results: dict[str, Tensor], method: Method, **options: Hashable
    ) -> None:
        site, tensors = self._site, [self._site.as_stored(operand), *results.values()]
        strays = [x for x in tensors if not _is_in_rows(x, site.machine.size)]
        for tensor in tensors:
            site.use(tensor)
        site.hold(
            self, self.layers.bytes_on(1, ("candidates", "replies")) + sum(map(site.use, strays))
        )
        site.move(sum(x.nbytes for x in strays), 0)
        self.run(method, **options)

    def deal(self, operand: Tensor, *_: Any, **__: Any) -> None:
        share = self._site.use(operand := self._site.as_stored(operand))
        share = share * self.layers.dtype.itemsize // operand.dtype.itemsize
        self._site.move(operand.size * self.layers.dtype.itemsize, 2 * share // rounds_for(share))

    def collect(self, result: Tensor, *_: Any, **__: Any) -> None:
        self.deal(result)

    def pivots_of(self, step: Step) -> Ints:
        """They fall on rows at random."""
        rows = self.layers.shape[0] - step.top
        return step.top + self._numbers.choice(rows, step.width, replace=False)

    def diagonal(self) -> Array:
        return np.ones(self.layers.rank)

    def _allocate(self, kinds: Collection[str]) -> None:
        self._site.hold(self, self.layers.bytes_on(1, kinds) + self.layers.panel_bytes)


def _is_in_rows(tensor: Tensor, points: int) -> bool:
    if tensor.distribution is None:
        return len(tensor) > tensor.shape[1]
    return tensor.distribution.layout == Layout((points,), (Partitioned(0),))
