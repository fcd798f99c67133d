"""Runs the GPU tests and benchmarks, the most basic first, and measures scaling over the cores.

Each step has its own process and time limit, and is written to the report as it ends. A step that
lacks a package is skipped. It needs no installation: `src` goes on the path.
"""

import argparse
import os
import shlex
import signal
import subprocess
import sys
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parent.parent
_TESTS = "-m pytest -q -p no:cacheprovider --tb=short --maxfail=8"
_TESTING = ("cupy", "pytest", "hypothesis", "psutil")
_CONTRACTIONS = "gemm ttv mttkrp abc-dca-bd abcd-eb-aecd abcdef-dega-gfbc"


class Step(NamedTuple):
    name: str
    arguments: str
    seconds: float
    packages: tuple[str, ...] = ()
    #: With a number, it runs on that many cores and no GPU.
    cores: int = 0


def steps(scale):
    yield Step("self-check", "-m distal_legate", 30)
    basic = "every_type or default or precision"
    yield Step("basic tests", f"{_TESTS} tests/leaves/test_gpu.py -k '{basic}'", 50, _TESTING)
    yield Step("product", f"bench/gpu.py product --scale {scale}", 35, ("cupy",))
    yield Step("other tests", f"{_TESTS} tests/leaves/test_gpu.py -k 'not ({basic})'", 80, _TESTING)
    solvers = "tests/linalg/test_gpu_factorisations.py"
    yield Step("factorisation tests", f"{_TESTS} {solvers}", 30, _TESTING)
    yield Step("contractions", f"bench/gpu.py contractions --scale {scale}", 75, ("cupy",))
    programs = "bench/programs.py --rounds 1 --scale"
    yield Step("programs", f"{programs} {16 * scale} --peers CuPy --only-large", 60, ("cupy",))
    available = len(os.sched_getaffinity(0))
    for cores in sorted({1, max(round(available**0.5), 1), available}):
        dense = f"bench/contractions.py --peers numpy --rounds 1 --scale {0.7 * scale}"
        yield Step(
            f"contractions on {cores} cores", f"{dense} --cases {_CONTRACTIONS}", 22, (), cores
        )
        yield Step(
            f"programs on {cores} cores",
            f"{programs} {0.5 * scale} --peers NumPy --only-large",
            22,
            (),
            cores,
        )
    yield Step("sparse kernels", f"bench/gpu.py sparse --scale {scale}", 40, ("cupy",))


def run(step, seconds):
    """What became of it, and what it printed."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith("OPENBLAS_")}
    paths = filter(None, [str(ROOT / "src"), environment.get("PYTHONPATH")])
    environment |= {"PYTHONPATH": os.pathsep.join(paths), "PYTHONUNBUFFERED": "1"}
    environment |= {"CUDA_VISIBLE_DEVICES": ""} if step.cores else {"DISTAL_REQUIRE_GPU": "1"}
    cores = sorted(os.sched_getaffinity(0))[: step.cores or None]
    with subprocess.Popen(
        ["taskset", "-c", ",".join(map(str, cores)), sys.executable, *shlex.split(step.arguments)],
        cwd=ROOT,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as process:
        with suppress(subprocess.TimeoutExpired):
            output = process.communicate(timeout=seconds)[0]
            return (
                f"failed with status {process.returncode}" if process.returncode else "passed",
                output,
            )
        os.killpg(process.pid, signal.SIGKILL)
        return "ran out of time", process.communicate()[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="run the steps whose names hold one of these")
    parser.add_argument("--output", type=Path, default=ROOT / "build" / "gpu-report.txt")
    parser.add_argument("--seconds", type=float, default=470, help="for all of the steps")
    parser.add_argument("--scale", type=float, default=1)
    options = parser.parse_args()
    options.output.parent.mkdir(parents=True, exist_ok=True)
    deadline, outcomes = time.monotonic() + options.seconds, {}
    with options.output.open("w") as report:
        for step in steps(options.scale):
            if options.names and not any(part in step.name for part in options.names):
                continue
            start, output = time.monotonic(), ""
            if missing := [name for name in step.packages if not find_spec(name)]:
                outcome = f"skipped, without {' and '.join(missing)}"
            elif start >= deadline:
                outcome = "skipped, with no time left"
            else:
                outcome, output = run(step, min(step.seconds, deadline - start))
            outcomes[step.name] = outcome
            for stream in (report, sys.stdout):
                heading = f"== {step.name}: {outcome}, in {time.monotonic() - start:.0f} s"
                print(heading, output, sep="\n", file=stream, flush=True)
    sys.exit(any(outcome.startswith(("failed", "ran out")) for outcome in outcomes.values()))


if __name__ == "__main__":
    main()
