"""Times whole programs on tensors beside the same source on NumPy, and under `jax.jit`.

Each iteration reads a scalar, as a program that watches its convergence does.
"""

import argparse
from functools import partial

import numpy as np
import program_cases
import scipy.sparse
from timing import geometric_mean, interleaved

import distal_legate as dl

ITERATIONS = 4


class Loop:
    """Call it to run a few more iterations."""

    def __init__(self, step, convert, case):
        self._step, self._constants = step, list(map(convert, case.constants))
        self._state, self.scalars = list(map(convert, case.state)), []

    def __call__(self):
        for _ in range(ITERATIONS):
            self._state, scalar = self._step(*self._constants, *self._state)
            self.scalars.append(float(scalar))


def on_jax(case):
    import jax
    from jax.experimental.sparse import BCSR

    jax.config.update("jax_enable_x64", True)

    def convert(x):
        return BCSR.from_scipy_sparse(x) if scipy.sparse.issparse(x) else jax.numpy.array(x)

    first = len(case.constants)
    donated = range(first, first + len(case.state))
    return Loop(jax.jit(partial(case.step, jax.numpy), donate_argnums=donated), convert, case)


def on_cupy(case):
    import cupy
    from cupyx.scipy.sparse import csr_matrix

    def convert(x):
        return csr_matrix(x) if scipy.sparse.issparse(x) else cupy.array(x)

    return Loop(partial(case.step, cupy), convert, case)


def on_numpy(case):
    return Loop(partial(case.step, np), lambda x: x.copy(), case)


PEERS = {"NumPy": on_numpy, "JAX": on_jax, "CuPy": on_cupy}


def compare(name, case, options):
    """Prints and returns each peer's time over ours."""
    loops = {"ours": Loop(partial(case.step, np), dl.tensor, case)}
    loops |= {peer: PEERS[peer](case) for peer in options.peers}
    for loop in loops.values():
        loop()
        np.testing.assert_allclose(loop.scalars, loops["ours"].scalars, rtol=1e-4)
    times = interleaved(loops, options.rounds)
    ours = times.pop("ours")
    ratios = {peer: seconds / ours for peer, seconds in times.items()}
    shown = "".join(f"  {peer} {ratio:5.2f}" for peer, ratio in ratios.items())
    print(f"{name:28}{1e3 * ours / ITERATIONS:9.3f} ms{shown}", flush=True)
    return ratios


def summarise(results):
    columns = {peer: [ratios[peer] for ratios in results] for peer in results[0]}
    columns["the better"] = [min(ratios.values()) for ratios in results]
    for peer, ratios in columns.items():
        print(f"  {peer}: geometric mean {geometric_mean(ratios):.2f}, lowest {min(ratios):.2f}")


def small_operations(rounds):
    """On 64 elements, with numbers that change."""
    (i,), count = dl.indices("i"), 200
    x, y, A = dl.random(64), dl.random(64), dl.random((8, 8))

    def operators(x, y):
        for n in range(count // 4):
            y = (y + x * (1 / (n + 2))) * 0.5 - x
        return float(y @ y)

    def in_place():
        for n in range(count // 2):
            np.add(y, x, out=y)
            y.__imul__(1 / (n + 2))
        return float(y @ y)

    def statements():
        for n in range(count):
            y[i] = 0.5 * y[i] + (1 / (n + 2)) * x[i]
        return float(y @ y)

    calls = {
        "operators": partial(operators, x, y),
        "in place": in_place,
        "index notation": statements,
        "products": lambda: float([A @ A for _ in range(count)][-1][0, 0]),
        "einsum": lambda: float([dl.einsum("ik,jk", A, A) for _ in range(count)][-1][0, 0]),
        "sums": lambda: [x.sum() for _ in range(count)],
        "slices": lambda: float([x[1:] - x[:-1] for _ in range(count // 3)][-1][0]),
        "NumPy's operators": partial(operators, x.numpy(), y.numpy()),
    }
    for name, seconds in interleaved(calls, rounds, 0.05).items():
        print(f"{name:28}{1e6 * seconds / count:9.2f} microseconds an operation")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="run the programs whose names hold one of these")
    parser.add_argument("--scale", type=float, default=1, help="the work, over the usual")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=["NumPy", "JAX"])
    parser.add_argument("--only-large", action="store_true", help="leave out the small operations")
    options = parser.parse_args()

    def is_wanted(name):
        return not options.names or any(part in name for part in options.names)

    def run(make, name=None, **sizes):
        case = make(np.random.default_rng(0), options.scale, **sizes)
        with dl.options(gather="raise"):
            return compare(name or make.__name__, case, options)

    for group in (program_cases.STATEMENTS, program_cases.WITH_VIEWS):
        if results := [run(make) for make in group if is_wanted(make.__name__)]:
            summarise(results)
    if options.only_large:
        return
    for bond in (96, 12) if is_wanted("lanczos") else ():
        run(program_cases.lanczos, f"lanczos, bond {bond}", bond=bond)
    if is_wanted("small"):
        small_operations(options.rounds)


if __name__ == "__main__":
    main()
