"""Every benchmark runs, at a tiny size. They check their own results, and no time is read here."""

from pathlib import Path

import pytest
from programs import needs_ranks, under_python

BENCH = Path(__file__).parent.parent / "bench"
IN_ONE_PROCESS = {
    "contractions": "--scale 0.08 --peers numpy --variations kept --cases ttv abc-dca-bd",
    "cupynumeric_summa": "-n 32",
    "demo": "--scale 0.1",
    "dmrg": "--scale 0.02 --sweeps 1 --full 2",
    "everyday": "--scale 0.002 --rounds 1",
    "functions": "--scale 0.0002",
    "latency": "--side 4",
    "linalg": "--scale 0.005 --sizes 2000",
    "linalg_peak": "cholesky 64",
    "matmul": "-n 32",
    "programs": "--scale 0.0001 --peers NumPy --rounds 1",
    "report": "self-check --output report.txt",
    "scaling": "--nodes 1 4",
    "search": "--scale 0.1 --candidates 3 --most-flops 3e8",
    "sparse_calls": "--scale 0.001 --rounds 1",
    "sparse_growth": "--nonzeros 100000 --steps SpMV",
    "sparse_kernels": "--nonzeros 100000 --peers scipy --rounds 1 --patterns uniform",
    "sweep": "--powers 1 3",
    "symmetry": "--scale 0.05",
    "unedited": "--scale 0.2 --rounds 1 --only lattice circuit attention ccsd_t_slow",
    "workloads": "--rounds 1 --molecule water --basis sto-3g --size 8 --rank 2 --sweeps 2 "
    "--sparse-size 10 --entries 200 --sparse-rank 2 --sparse-sweeps 2 --pages 50 --links 200 "
    "--qubits 2 2 --depth 4",
}
ON_RANKS = {
    "linalg_ranks": "--scale 0.02",
    "network": "summa -n 64",
    "ranks": "--scale 0.001 --only times",
    "ranks_memory": "transpose --entries 2000",
}
#: One needs a GPU, and `ranks` runs the other with PETSc.
OTHERS = {"gpu", "poisson"}

PROGRAM = """
    import runpy, sys

    del sys.argv[0]
    sys.path.insert(0, sys.argv[0].rpartition("/")[0])
    import timing

    timing.SETTLE_SECONDS, timing.MOST_REPEATS = 0, 1
    runpy.run_path(sys.argv[0], run_name="__main__")
"""


def test_none_is_left_out():
    scripts = {path.stem for path in BENCH.glob("*.py") if '"__main__"' in path.read_text()}
    assert scripts == {*IN_ONE_PROCESS, *ON_RANKS, *OTHERS}


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [*IN_ONE_PROCESS, *(pytest.param(name, marks=needs_ranks) for name in ON_RANKS)]
)
def test_it_runs(name):
    arguments = [BENCH / f"{name}.py", *(IN_ONE_PROCESS | ON_RANKS)[name].split()]
    as_root = dict.fromkeys(("OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM"), "1")
    assert under_python(PROGRAM, args=arguments, env=as_root, timeout=300).stdout
