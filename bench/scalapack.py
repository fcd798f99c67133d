"""Builds scalapack.c and runs it."""

import math
import shutil
import subprocess
import tempfile
from pathlib import Path

SINGLE_THREADED = ["OPENBLAS_NUM_THREADS=1", "OMP_NUM_THREADS=1", "OMPI_MCA_btl=self,sm"]


def scalapack_seconds(prefix, routine, n, grid):
    """The best time on a rank for each point, or None if `prefix` has no ScaLAPACK and MPI."""
    compiler = shutil.which("mpicc", path=prefix and f"{prefix}/bin")
    if compiler is None:
        return None
    with tempfile.TemporaryDirectory() as folder:
        program, source = Path(folder, "scalapack"), Path(__file__).with_suffix(".c")
        library = Path(compiler).parent.parent / "lib"
        for name in ("scalapack", "scalapack-openmpi"):
            build = [compiler, "-O2", source, "-o", program, f"-L{library}", f"-l{name}"]
            built = subprocess.run(["env", "OMPI_CC=cc", *build], capture_output=True, check=False)
            if built.returncode == 0:
                launcher = Path(compiler).with_name("mpirun")
                ranks = [launcher, "--allow-run-as-root", "-n", math.prod(grid)]
                command = ["env", *SINGLE_THREADED, *ranks, program, routine, n, *grid]
                return float(subprocess.check_output(list(map(str, command))))
    return None
