"""On one GPU, with resident data: beside cuBLAS, CuPy's and PyTorch's einsum, and cuSPARSE."""

import argparse
import os
import sys
from functools import partial
from importlib.util import find_spec

import numpy as np
import scipy.sparse
from cases import CASES
from sparse_cases import KERNELS, PATTERNS, SciPy, waited
from timing import geometric_mean, interleaved

import distal_legate as dl
from distal_legate.compiler.processors import described
from distal_legate.runtime import driver
from distal_legate.runtime.config import hardware

PARTS = ["product", "contractions", "sparse"]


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


def both(cupy, ours, *theirs):
    """Our seconds, and the best peer's."""
    device = cupy.cuda.Device()
    calls = {call: lambda call=call: (call(), device.synchronize()) for call in theirs}
    times = interleaved({"ours": waited(ours), **calls}, rounds=2, budget=0.03, settle=0)
    return times.pop("ours"), min(times.values())


def einsums(cupy, subscripts):
    yield partial(cupy.einsum, subscripts, optimize=True)
    if find_spec("torch"):
        import torch

        yield lambda *arrays: torch.einsum(subscripts, *map(torch.from_dlpack, arrays))


def compare(cupy, subscripts, sizes, dtype, peers):
    """Each peer is called on CuPy's arrays. The first one's result must agree with ours."""
    terms = subscripts.split("->")[0].split(",")
    shapes = [tuple(sizes[letter] for letter in term) for term in terms]
    tensors = [dl.random(shape, dtype=dtype, seed=seed) for seed, shape in enumerate(shapes)]
    arrays = [cupy.asarray(tensor.numpy()) for tensor in tensors]
    found, tolerance = dl.einsum(subscripts, *tensors).numpy(), np.finfo(dtype).eps ** 0.5
    if not cupy.allclose(cupy.asarray(found), peers[0](*arrays), tolerance):
        sys.exit(f"{subscripts}: the result differs from the peer's.")
    theirs = (partial(peer, *arrays) for peer in peers)
    return both(cupy, partial(dl.einsum, subscripts, *tensors), *theirs)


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
    parser.add_argument("parts", nargs="*", default=PARTS, help=", ".join(PARTS))
    parser.add_argument("--dtype", default="float64", choices=["float32", "float64"])
    parser.add_argument("--scale", type=float, default=1, help="of every extent")
    options = parser.parse_args()
    if find_spec("cutensor"):
        os.environ.setdefault("CUPY_ACCELERATORS", "cutensor,cub")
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

    def dense(name, subscripts, sizes, peers):
        sizes = {letter: max(round(n * options.scale), 2) for letter, n in sizes.items()}
        return row(name, *compare(cupy, subscripts, sizes, options.dtype, list(peers)))

    def summary(speeds, peer):
        print(f"{geometric_mean(speeds):.2f} times {peer}, by geometric mean of {len(speeds)}")

    if "product" in options.parts:
        dense("cuBLAS", "ik,kj->ij", dict.fromkeys("ijk", 16384), [partial(gemm, "N", "N")])
    if "contractions" in options.parts:
        speeds = [dense(x.name, x.subscripts, x.sizes, einsums(cupy, x.subscripts)) for x in CASES]
        summary(speeds, "the better einsum")
    if "sparse" in options.parts:
        nonzeros = round(16_000_000 * options.scale)
        speeds = [
            row(f"{name} {pattern}", *compare_sparse(cupy, case(pattern, nonzeros)))
            for name, case in KERNELS.items()
            for pattern in PATTERNS
        ]
        summary(speeds, "CuPy's sparse arrays, in float64")


if __name__ == "__main__":
    main()
