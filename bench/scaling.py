"""Projects weak and strong scaling from `cost()`. It is a model: nothing is run or measured."""

import argparse
import math

import distal_legate as dl
from distal_legate import algorithms

NODES = [1, 4, 16, 64, 256, 1024, 4096]
#: A node of 1 TFLOP/s and 200 GB/s of memory, with a 100 Gbit/s link.
NODE = {
    "latency": 2e-6,
    "overhead": 1e-6,
    "bandwidth": 1.25e10,
    "flop_rate": 1e12,
    "memory_bandwidth": 2e11,
}
NETWORKS = {"binomial trees": dl.Network(**NODE), "3-D torus": dl.Network(**NODE, torus=3)}


def grid(nodes, dimensions):
    """As near to a cube as powers of two allow."""
    bits = nodes.bit_length() - 1
    return dl.Machine(*(1 << (bits + at) // dimensions for at in reversed(range(dimensions))))


def layered(nodes):
    layers = 4 if nodes >= 64 else 1
    return dl.Machine(*grid(nodes // layers, 2).shape, layers)


def products(nodes, scale):
    n = round(8192 * math.sqrt(scale))
    machines = dict.fromkeys(("summa", "pumma", "cannon"), grid(nodes, 2))
    machines |= {"johnson": grid(nodes, 3), "solomonik": layered(nodes), "cosma": dl.Machine(nodes)}
    tensors = [dl.zeros((n, n)) for _ in range(3)]
    return {name: getattr(algorithms, name)(*tensors, m) for name, m in machines.items()}


def higher_order(nodes, scale):
    n, r = round(512 * scale ** (1 / 3)), 32
    B, C, D = dl.zeros((n, n, n)), dl.zeros((n, r)), dl.zeros((n, r))
    return {
        "ttv": algorithms.ttv(dl.zeros((n, n)), B, dl.zeros(n), grid(nodes, 2)),
        "ttm": algorithms.ttm(dl.zeros((n, n, r)), B, C, grid(nodes, 1)),
        "inner product": algorithms.inner_product(
            dl.zeros(()), B, dl.zeros(B.shape), grid(nodes, 1)
        ),
        "mttkrp": algorithms.mttkrp(dl.zeros((n, r)), B, C, D, grid(nodes, 3)),
    }


def curves(family, is_weak):
    """GFLOP/s on each node. Weak: the data grow with the nodes. Strong: as for 64 nodes."""
    found = {}
    for nodes in NODES:
        for name, schedule in family(nodes, nodes if is_weak else 64).items():
            for label, network in NETWORKS.items():
                cost = schedule.cost(network)
                found.setdefault((name, label), []).append(cost.flops / cost.seconds / nodes / 1e9)
    return found


def plot(panels, path):
    import matplotlib.pyplot as plt

    figure, grid_of_axes = plt.subplots(2, 2, figsize=(10, 7), layout="constrained")
    for axes, (title, found) in zip(grid_of_axes.flat, panels.items(), strict=True):
        for at, ((name, _), rates) in enumerate(found.items()):
            style = {"label": name, "marker": "o"} if at % 2 == 0 else {"linestyle": ":"}
            axes.plot(NODES, rates, color=f"C{at // 2}", markersize=3, **style)
        axes.set(xscale="log", title=title, xlabel="nodes", ylabel="GFLOP/s on a node", ylim=0)
        axes.set_xticks(NODES, map(str, NODES))
        axes.minorticks_off()
        axes.legend(frameon=False)
    figure.suptitle("A model, not a measurement. Solid: binomial trees. Dotted: a 3-D torus.")
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", metavar="FILE")
    parser.add_argument("--nodes", type=int, nargs="+", default=NODES, help="powers of 4")
    options = parser.parse_args()
    path, NODES[:] = options.plot, options.nodes
    panels = {
        f"{title}, {'weak' if is_weak else 'strong'} scaling": curves(family, is_weak)
        for title, family in (("Matrix products", products), ("Higher order", higher_order))
        for is_weak in (True, False)
    }
    for title, found in panels.items():
        print(f"\n{title}: GFLOP/s on a node, by the model\n{'':32}", *(f"{n:6}" for n in NODES))
        for (name, label), rates in found.items():
            print(f"{name:16}{label:16}", *(f"{rate:6.0f}" for rate in rates))
    if path:
        plot(panels, path)


if __name__ == "__main__":
    main()
