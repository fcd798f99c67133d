"""The variables under which a process has mock GPUs: a CUDA driver and a CuPy on the host's memory.

Legate and the package run on them unchanged. cuPyNumeric's own kernels cannot. To try a command:

    python tests/support/mock_gpus.py python -m pytest tests/leaves/test_gpu.py
"""

import os
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

_SOURCES = Path(__file__).with_name("mock_gpu")


@cache
def _driver():
    folder = tempfile.TemporaryDirectory()
    command = ["cc", "-O1", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-olibcuda.so.1"]
    subprocess.run([*command, _SOURCES / "driver.c"], cwd=folder.name, check=True)
    return folder


def with_gpus(count):
    path = [str(_SOURCES), str(_SOURCES.parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {
        "CUDA_VISIBLE_DEVICES": ",".join(map(str, range(int(count)))),
        "DISTAL_REQUIRE_GPU": "1",
        "LD_LIBRARY_PATH": _driver().name,
        "MOCK_GPUS": str(count),
        "PYTHONPATH": os.pathsep.join(path),
    }


if __name__ == "__main__":
    variables = with_gpus(os.environ.get("MOCK_GPUS", "2"))
    sys.exit(subprocess.run(sys.argv[1:], env=os.environ | variables, check=False).returncode)
