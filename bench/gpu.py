"""On one GPU, with resident data: beside plain cuBLAS, cupy.einsum and cuSPARSE."""

import argparse
import os
import sys
from functools import partial

import numpy as np
import scipy.sparse
from cases import CASES
from sparse_cases import KERNELS, PATTERNS, SciPy, waited
from timing import geometric_mean, interleaved

import distal_legate as dl
from distal_legate.compiler.processors import described
from distal_legate.runtime import driver
from distal_legate.runtime.config import hardware


class CuPy(SciPy):
    """cuSPARSE's products and sums. CuPy has no SDDMM, so that one gathers rows."""

    def __init__(self, cupy):
        from cupyx.scipy.sparse import csr_matrix

        self.cupy, self.sparse = cupy, csr_matrix

    def product(self, b, x):
        b, resident = self.sparse(b), self.cupy.asarray(x)
        return lambda x=resident: b @ x

    def scaled_by_rows(self, c, rows):
        c, rows = map(self.cupy.asarray, (c, rows))
        return lambda t: self.cupy.multiply(t, c[rows], out=t)

    def sampled(self, b, c, d):
        given = b.data, b.tocoo().row, b.indices, c, d
        values, rows, columns, c, d = map(self.cupy.asarray, given)
        return lambda: values * (c[rows] * d[columns]).sum(axis=1)


def both(cupy, ours, theirs):
    stream = cupy.cuda.get_current_stream()
    times = interleaved({"ours": waited(ours), "theirs": lambda: (theirs(), stream.synchronize())})
    return times["ours"], times["theirs"]


def compare(cupy, subscripts, sizes, dtype, theirs):
    """Our seconds, and those of `theirs(*operands)` on CuPy's arrays. The results must agree."""
    inputs, output = subscripts.split("->")
    shapes = [tuple(sizes[letter] for letter in term) for term in inputs.split(",")]
    tensors = [dl.random(shape, dtype=dtype, seed=seed) for seed, shape in enumerate(shapes)]
    arrays = [cupy.asarray(tensor.numpy()) for tensor in tensors]
    out = dl.zeros(tuple(sizes[letter] for letter in output), dtype)
    times = both(cupy, partial(dl.einsum, subscripts, *tensors, out=out), partial(theirs, *arrays))
    np.testing.assert_allclose(out.numpy(), theirs(*arrays).get(), np.finfo(dtype).eps ** 0.5)
    return times


def compare_sparse(cupy, case):
    """As `compare`, for a case of the sparse benchmark."""
    target, left, right = case.statement()
    schedule = dl.automatic(dl.schedule(left, right))
    processors = described(schedule.nest, schedule.tensors, hardware())[0]
    if not processors.startswith("processors: GPUs"):
        sys.exit(processors)
    theirs, on_host = case.in_peer(CuPy(cupy))
    times = both(cupy, schedule.compile(), theirs)
    expected = on_host(theirs().get())
    found = target.scipy() if scipy.sparse.issparse(expected) else target.numpy()
    assert abs(found - expected).max() <= 1e-10 * abs(expected).max()
    return times


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-n", type=int, default=16384, help="the extent of the GEMM")
    parser.add_argument("--dtype", default="float64", choices=["float32", "float64"])
    parser.add_argument("--nonzeros", type=int, default=16_000_000, help="of the sparse inputs")
    parser.add_argument("cases", nargs="*", help="contractions or sparse kernels; by default all")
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

    def row(name, ours, theirs):
        cupy.get_default_memory_pool().free_all_blocks()
        print(f"{name:20}{ours * 1e3:10.2f}{theirs * 1e3:12.2f}{theirs / ours:8.2f}", flush=True)
        return theirs / ours

    def dense(name, subscripts, sizes, theirs):
        return row(name, *compare(cupy, subscripts, sizes, options.dtype, theirs))

    def summary(speeds, peer):
        if speeds:
            print(f"{geometric_mean(speeds):.2f} times {peer}, by geometric mean of {len(speeds)}")

    plain = partial(gemm, "N", "N", out=cupy.empty((options.n, options.n), options.dtype))
    dense("cuBLAS", "ik,kj->ij", dict.fromkeys("ijk", options.n), plain)
    speeds = [
        dense(name, text, case.sizes, partial(cupy.einsum, text, optimize=True))
        for case in CASES
        for name, text in [case[:2]]
        if not options.cases or name in options.cases
    ]
    summary(speeds, "cupy.einsum")
    speeds = [
        row(f"{name} {pattern}", *compare_sparse(cupy, case(pattern, options.nonzeros)))
        for name, case in KERNELS.items()
        for pattern in PATTERNS
        if not options.cases or name in options.cases
    ]
    summary(speeds, "CuPy's sparse arrays, in float64")


if __name__ == "__main__":
    main()
