"""`dl.einsum` with its defaults beside NumPy's better mode, from tiny calls to large ones."""

import argparse
import math
import time
import timeit

import numpy as np
from timing import SETTLE_SECONDS

import distal_legate as dl

#: Subscripts and fixed extents. The other extents are equal, and grow.
FAMILIES = {
    "gemm": ("ik,kj->ij", {}),
    "ttm": ("ijk,jl->ilk", {}),
    "batched": ("bik,bkj->bij", dict.fromkeys("ijk", 16)),
    "batched tiny": ("bik,bk->bi", dict.fromkeys("ik", 3)),
    "elementwise": ("ij,ij->ij", {}),
    "transposed": ("ij,ji->ij", {}),
    "outer": ("i,j->ij", {}),
    "gemv": ("ij,j->i", {}),
    "gemv, transposed": ("ij,i->j", {}),
    "dot": ("i,i->", {}),
    "sum": ("ij->j", {}),
}
MOST_BYTES = 2**30
#: NumPy's plain loop is not tried on more multiplications than this.
MOST_FOR_PLAIN = 3e8


def best_times(calls):
    best = [math.inf] * len(calls)
    for _ in range(3):
        for at, call in enumerate(calls):
            call()
            once = timeit.timeit(call, number=1)
            time.sleep(SETTLE_SECONDS * (once > 1e-4))
            number = max(1, int(0.002 / once))
            times = timeit.repeat(call, number=number, repeat=max(2, min(15, int(0.05 / once))))
            best[at] = min(best[at], min(times) / number)
    return best


def compare(subscripts, fixed, multiplications):
    """Our time and NumPy's, or None if the operands would be too large."""
    free = set(filter(str.isalpha, subscripts)) - set(fixed)
    n = max(1, round((multiplications / math.prod(fixed.values())) ** (1 / len(free))))
    terms = subscripts.replace("->", ",").split(",")
    shapes = [[fixed.get(letter, n) for letter in term] for term in terms]
    if 8 * max(map(math.prod, shapes)) > MOST_BYTES:
        return None
    arrays = [np.full(shape, 1.5) for shape in shapes[:-1]]
    calls = [
        lambda: dl.einsum(subscripts, *arrays),
        lambda: np.einsum(subscripts, *arrays, optimize=True),
        lambda: np.einsum(subscripts, *arrays),
    ]
    ours, *theirs = best_times(calls[: 2 + (multiplications <= MOST_FOR_PLAIN)])
    return ours, min(theirs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=FAMILIES)
    parser.add_argument("--powers", nargs="+", type=float, help="of 10 flops")
    options = parser.parse_args()
    powers = options.powers or [1, 3, 4, 5, 6, 6.5, 7, 7.5, 8, 8.5, 9, 10]
    print("NumPy's time over ours, by flops. Below 100 microseconds: our excess in microseconds.")
    print(f"{'':18}" + "".join(f"{f'1e{power:g}':>8}" for power in powers))
    for name in options.families:
        print(f"{name:18}", end="")
        for power in powers:
            ours, theirs = compare(*FAMILIES[name], 10**power / 2) or (None, None)
            if ours is None:
                print(f"{'-':>8}", end="")
            else:
                print(
                    f"{(ours - theirs) * 1e6:+8.1f}" if ours < 1e-4 else f"{theirs / ours:8.2f}",
                    end="",
                )
        print(flush=True)


if __name__ == "__main__":
    main()
