"""One amplitude of a random quantum circuit, as a tensor network, under a memory budget.

opt_einsum orders the products. While an intermediate is over the budget, a wire is sliced: fixed
at each of its two values in turn, with the results added. A state vector checks the answer.
"""

import argparse
import itertools
from collections import Counter
from typing import NamedTuple

import numpy as np
import opt_einsum
from arguments import at_least
from scipy.stats import unitary_group

import distal_legate as dl

ITEM = np.dtype(complex).itemsize

#: Two qubits, and a unitary with an axis for each one's output and then for each one's input.
Gate = tuple[tuple[int, int], np.ndarray]


class Network(NamedTuple):
    tensors: list[dl.Tensor | np.ndarray]
    #: The wire on each axis of each tensor. Every wire joins two tensors.
    wires: list[list[int]]

    def numpy(self) -> "Network":
        return Network(list(map(np.asarray, self.tensors)), self.wires)


class Order(NamedTuple):
    path: list[tuple[int, ...]]
    sliced: list[int]
    #: The bytes of the largest intermediate.
    largest: int


def random_circuit(rows: int, columns: int, depth: int) -> list[Gate]:
    """Layers of random gates between neighbours on a grid, along rows and columns in turn."""
    numbers = np.random.default_rng(0)
    grid = np.arange(rows * columns).reshape(rows, columns)
    pairs = []
    for layer in range(depth):
        lines, first = grid.T if layer % 2 else grid, layer // 2 % 2
        for line in lines.tolist():
            pairs += zip(line[first::2], line[first + 1 :: 2], strict=False)
    return [(pair, unitary_group.rvs(4, random_state=numbers).reshape([2] * 4)) for pair in pairs]


def network_of(gates: list[Gate]) -> Network:
    """<0...0| gates |0...0>. A qubit's first input and last output are fixed at 0."""
    last = {qubit: number for number, (pair, _) in enumerate(gates) for qubit in pair}
    names, ends, network = itertools.count(), {}, Network([], [])
    for number, (pair, unitary) in enumerate(gates):
        inputs = [ends.get(qubit) for qubit in pair]
        ends |= {qubit: None if last[qubit] == number else next(names) for qubit in pair}
        wires = [ends[qubit] for qubit in pair] + inputs
        ends_fixed = tuple(0 if wire is None else slice(None) for wire in wires)
        network.tensors.append(dl.tensor(unitary)[ends_fixed])
        network.wires.append([wire for wire in wires if wire is not None])
    return network


def order_of(network: Network, budget: float) -> Order:
    """`budget` is the most bytes that an intermediate may have."""
    if budget < ITEM:
        raise ValueError(f"The budget must hold one number, {ITEM} bytes.")
    # Wires are numbers: sets of letters would give each rank of a job its own order.
    terms = list(map(frozenset, network.wires))
    sizes = dict.fromkeys(itertools.chain(*terms), 2)
    path = opt_einsum.RandomGreedy(max_repeats=32)(terms, frozenset(), sizes)
    products = []
    for positions in path:
        product = frozenset()
        for position in sorted(positions, reverse=True):
            product ^= terms.pop(position)
        terms.append(product)
        products.append(product)

    sliced = []
    while (largest := ITEM * 2 ** max(map(len, products))) > budget:
        too_large = (sorted(wires) for wires in products if ITEM * 2 ** len(wires) > budget)
        [(wire, _)] = Counter(itertools.chain(*too_large)).most_common(1)
        sliced.append(wire)
        products = [wires - {wire} for wires in products]
    return Order(path, sliced, largest)


def amplitude(network: Network, order: Order, backend: str = "distal_legate") -> complex:
    kept = [[wire for wire in wires if wire not in order.sliced] for wires in network.wires]
    subscripts = ",".join("".join(map(opt_einsum.get_symbol, wires)) for wires in kept)
    shapes = [(2,) * len(wires) for wires in kept]
    contract = opt_einsum.contract_expression(f"{subscripts}->", *shapes, optimize=order.path)
    total = 0j
    for values in itertools.product((0, 1), repeat=len(order.sliced)):
        fixed = dict(zip(order.sliced, values, strict=True))
        slices = [
            tensor[tuple(fixed.get(wire, slice(None)) for wire in wires)]
            for tensor, wires in zip(*network, strict=True)
        ]
        total += complex(contract(*slices, backend=backend))
    return total


def state_vector_amplitude(gates: list[Gate], qubits: int) -> complex:
    state = np.zeros((2,) * qubits, complex)
    state.flat[0] = 1
    for pair, unitary in gates:
        state = np.moveaxis(np.tensordot(unitary, state, ((2, 3), pair)), (0, 1), pair)
    return complex(state.flat[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=at_least(2), default=4)
    parser.add_argument("--columns", type=at_least(2), default=5)
    parser.add_argument("--depth", type=at_least(2), default=12)
    parser.add_argument("--budget", type=float, default=2**20, help="bytes of an intermediate")
    options = parser.parse_args()

    gates = random_circuit(options.rows, options.columns, options.depth)
    network = network_of(gates)
    order = order_of(network, options.budget)
    print(f"{len(gates)} gates, {2 ** len(order.sliced)} slices, at most {order.largest} bytes")
    found = amplitude(network, order)
    expected = state_vector_amplitude(gates, options.rows * options.columns)
    print(f"Amplitude {found:.10e}, and the state vector's {expected:.10e}")
    if not abs(found - expected) < 1e-9 * abs(expected):
        raise SystemExit("The amplitudes differ.")


if __name__ == "__main__":
    main()
