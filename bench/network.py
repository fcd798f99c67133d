"""Counts the bytes that really cross between 4 ranks, and each rank's memory, beside `cost()`.

Needs the cluster extra. The count is that of the loopback interface, so other local traffic would
inflate it: on a busy machine, run this inside a network namespace of its own.
"""

import argparse
import ctypes
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import distal_legate as dl
from distal_legate import algorithms
from distal_legate.runtime.execution import gather


def matrices(texts, machine, n, k):
    shapes = [(n, n), (n, k), (k, n)]
    return [
        (shape, dl.Distribution(text, machine)) for shape, text in zip(shapes, texts, strict=True)
    ]


def problems(n):
    flat, deep = dl.Machine(2, 2), dl.Machine(2, 1, 2)
    tiles, faces = ["xy->xy"] * 3, ["ij->ij0", "ik->i0k", "kj->0jk"]
    factor = (n // 8, 2 * n)
    mttkrp = [
        (factor, "ir->i00"),
        ((n // 8,) * 3, "ijk->ijk"),
        (factor, "jr->0j0"),
        (factor, "kr->00k"),
    ]
    chunked = partial(algorithms.summa, chunk=n // 8)
    return {
        "summa": (algorithms.summa, matrices(tiles, flat, n, n)),
        "cannon": (algorithms.cannon, matrices(tiles, flat, n, n)),
        "johnson": (algorithms.johnson, matrices(faces, deep, n, n)),
        "mttkrp": (algorithms.mttkrp, [(s, dl.Distribution(text, deep)) for s, text in mttkrp]),
        "summa, 16 chunks": (chunked, matrices(tiles, flat, n, 2 * n)),
        "summa, 64 chunks": (chunked, matrices(tiles, flat, n, 8 * n)),
        "summa, 128 chunks": (chunked, matrices(tiles, flat, n, 16 * n)),
    }


def loopback_bytes():
    lines = (line.split() for line in Path("/proc/net/dev").read_text().splitlines())
    return next(int(words[1]) for words in lines if words[0] == "lo:")


def resident_bytes(field):
    lines = (line.split() for line in Path("/proc/self/status").read_text().splitlines())
    return next(int(words[1]) << 10 for words in lines if words[0] == field)


def warm_up():
    """Realm's tables and the leaf's workspace take their memory once, whatever the problem."""
    tensors = [dl.random((512, 512)) for _ in range(3)]
    for algorithm in (algorithms.summa, algorithms.cannon) * 2:
        algorithm(*tensors, dl.Machine(2, 2)).compile()()
        dl.wait()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # the peak starts again from here


def measure(name, n):
    algorithm, operands = problems(n)[name]
    warm_up()
    memory = resident_bytes("VmRSS:")
    tensors = [dl.random(shape, distribution=where) for shape, where in operands]
    schedule = algorithm(*tensors, operands[0][1].machine)
    cost, kernel = schedule.cost(), schedule.compile()
    dl.wait()
    before = loopback_bytes()
    gather(0)  # no rank may start before rank 0 has read the count
    kernel()
    dl.wait()
    moved = loopback_bytes() - before
    growth = max(gather(resident_bytes("VmHWM:") - memory))
    tiles = sum(tensor.piece_sizes().max() * 8 for tensor in tensors)
    if os.environ["OMPI_COMM_WORLD_RANK"] == "0":
        sizes = [cost.bytes_moved, moved, cost.peak_bytes, growth, growth - tiles]
        ratios = [moved / cost.bytes_moved, growth / cost.peak_bytes]
        cells = [size / 2**20 for size in sizes] + ratios
        print(f"{name:18}" + "".join(f"{cell:12.2f}" for cell in cells))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="of the schedules to run")
    parser.add_argument("-n", type=int, default=2048)
    options = parser.parse_args()
    if "OMPI_COMM_WORLD_RANK" in os.environ:
        measure(options.names[0], options.n)
        return
    titles = ["bytes_moved", "counted", "peak_bytes", "growth", "less tiles", "traffic", "memory"]
    print(f"{'MiB, then ratios':18}" + "".join(f"{title:>12}" for title in titles), flush=True)
    # Without this, Realm moves data between the ranks of one machine through shared memory.
    environment = os.environ | {"LEGION_DEFAULT_ARGS": "-ll:ipc_limit 1"}
    for name in options.names or problems(options.n):
        command = [sys.executable, "-m", "distal_legate", "run", "--ranks", "4", "--cpus", "1"]
        subprocess.run([*command, __file__, name, f"-n{options.n}"], env=environment, check=True)


if __name__ == "__main__":
    main()
