"""On one GPU, with resident data: GEMM beside plain cuBLAS, and the cases beside cupy.einsum."""

import argparse
import os
import sys
from functools import partial

import numpy as np
from cases import CASES
from timing import geometric_mean, interleaved

import distal_legate as dl
from distal_legate.runtime import driver
from distal_legate.runtime.config import hardware


def compare(cupy, subscripts, sizes, dtype, theirs):
    """Our seconds, and those of `theirs(*operands)` on CuPy's arrays. The results must agree."""
    inputs, output = subscripts.split("->")
    shapes = [tuple(sizes[letter] for letter in term) for term in inputs.split(",")]
    tensors = [dl.random(shape, dtype=dtype, seed=seed) for seed, shape in enumerate(shapes)]
    arrays = [cupy.asarray(tensor.numpy()) for tensor in tensors]
    out = dl.zeros(tuple(sizes[letter] for letter in output), dtype)
    calls = {
        "ours": lambda: (dl.einsum(subscripts, *tensors, out=out), dl.wait()),
        "theirs": lambda: (theirs(*arrays), cupy.cuda.get_current_stream().synchronize()),
    }
    times = interleaved(calls)
    np.testing.assert_allclose(out.numpy(), theirs(*arrays).get(), np.finfo(dtype).eps ** 0.5)
    return times["ours"], times["theirs"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-n", type=int, default=16384, help="the extent of the GEMM")
    parser.add_argument("--dtype", default="float64", choices=["float32", "float64"])
    parser.add_argument("cases", nargs="*", help="names of contractions; by default all")
    options = parser.parse_args()
    if driver.device_count():  # CuPy's own arrays need the other half
        half = driver.device_memory(0)[0] // 2 >> 20
        os.environ.setdefault("LEGATE_CONFIG", f"--gpus 1 --fbmem {half}")
    if not hardware().has_cupy:
        sys.exit("This benchmark needs a GPU and CuPy.")
    import cupy
    from cupy.cublas import gemm

    print(cupy.cuda.runtime.getDeviceProperties(0)["name"].decode(), options.dtype)
    print(f"{'':20}{'ours, ms':>10}{'theirs, ms':>12}{'speed':>8}")

    def row(name, subscripts, sizes, theirs):
        ours, other = compare(cupy, subscripts, sizes, options.dtype, theirs)
        cupy.get_default_memory_pool().free_all_blocks()
        print(f"{name:20}{ours * 1e3:10.2f}{other * 1e3:12.2f}{other / ours:8.2f}", flush=True)
        return other / ours

    plain = partial(gemm, "N", "N", out=cupy.empty((options.n, options.n), options.dtype))
    row("cuBLAS", "ik,kj->ij", dict.fromkeys("ijk", options.n), plain)
    speeds = [
        row(name, text, case.sizes, partial(cupy.einsum, text, optimize=True))
        for case in CASES
        for name, text in [case[:2]]
        if not options.cases or name in options.cases
    ]
    print(f"{geometric_mean(speeds):.2f} times cupy.einsum, by geometric mean of {len(speeds)}")


if __name__ == "__main__":
    main()
