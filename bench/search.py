"""How near the model's first choice of kernel comes to the best of its candidates.

Each case's largest product is timed as it runs: one point's share on every core at once.
"""

import argparse
import math
import random
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
from cases import CASES
from contractions import operands_of
from timing import geometric_mean, seconds

import distal_legate as dl
from distal_legate.leaves.dense import methods, product
from distal_legate.leaves.dense.contraction import Scalars
from distal_legate.leaves.dense.records import address
from distal_legate.leaves.llvm.tape import Recorder
from distal_legate.runtime.config import processor_count


def largest_product(case, scale):
    """What one core is given of it."""
    arrays, _ = operands_of(case, scale=scale)
    spying = mock.patch.object(product, "kernel_for", wraps=methods.kernel_for)
    with spying as spy, dl.options(delegate_below=1):
        dl.einsum(case.subscripts, *arrays)
    return max((call.args[0] for call in spy.call_args_list), key=lambda one: one.iterations)


def arrays_for(contraction):
    reaches = np.sum([np.multiply(x.strides, x.extent - 1) for x in contraction.loops], axis=0)
    return [np.ones(reach // contraction.dtype.itemsize + 1) for reach in reaches]


def compare(case, count, scale, pool):
    contraction = largest_product(case, scale)
    operands = [arrays_for(contraction) for _ in range(processor_count())]
    one = np.ones(())
    addresses = [list(map(address, arrays)) for arrays in operands]
    ranked = methods.ranked(contraction, None, 1000)
    # The model's favourites, a random draw of all that it does not put over twice as slow, and the
    # best of each method that it does not put over four times.
    near = [candidate for candidate in ranked if candidate.cycles < 2 * ranked[0].cycles]
    kinds = {candidate.description.split(",")[0]: candidate for candidate in reversed(ranked)}
    chosen = near[: count // 3] + random.Random(0).sample(near, min(len(near), count - count // 3))
    chosen += [candidate for candidate in kinds.values() if candidate.cycles < 4 * ranked[0].cycles]
    kernels = {candidate.description: candidate.build() for candidate in chosen}

    def time_of(name):
        tapes = []
        for at in addresses:
            kernels[name](recorder := Recorder(), Scalars(0, 0, address(one)), at)
            tapes.append(recorder.finish())
        return seconds(lambda: list(pool.map(lambda tape: tape.play(()), tapes)))

    first = ranked[0].description
    repeats = max(1, min(3, int(0.2 / time_of(first))))
    best = min(kernels, key=lambda name: min(time_of(name) for _ in range(repeats)))
    # The winner of many noisy timings was partly lucky, so the two are timed afresh.
    pairs = [(time_of(first), time_of(best)) for _ in range(3 * repeats)]
    ratio = 1.0 if best == first else min(min(b for _, b in pairs) / min(a for a, _ in pairs), 1)
    print(f"{case.name:20}{len(kernels):4}{ratio:7.2f}  {best}", flush=True)
    return ratio


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--candidates", type=int, default=48, help="how many to time for a case")
    parser.add_argument("--most-flops", type=float, default=math.inf, help="skip larger cases")
    parser.add_argument("--scale", type=float, default=1, help="of every extent")
    options = parser.parse_args()
    cases = [case for case in CASES if 2 * math.prod(case.extents) <= options.most_flops]
    print("The case, candidates timed, the first choice's speed over the best's, and the best.")
    with ThreadPoolExecutor(processor_count()) as pool:
        ratios = [compare(case, options.candidates, options.scale, pool) for case in cases]
    print(f"{'geometric mean':24}{geometric_mean(ratios):7.2f}")


if __name__ == "__main__":
    main()
