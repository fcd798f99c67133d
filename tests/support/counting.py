"""Counts what a rank does: launches, meetings, the bytes that cross, and the memory it takes."""

import ctypes
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import distal_legate as dl
from distal_legate.runtime import collectives, lockstep, pool, recycling, tasks

MIB = 1 << 20
#: With these, all that passes between the ranks of one machine goes through a network interface.
OVER_TCP = {"LEGION_DEFAULT_ARGS": "-ll:ipc_limit 1", "OMPI_MCA_btl": "self,tcp"}


@contextmanager
def counted():
    """Of the block: this rank's "launches" and "meetings", and the bytes "sent" by all ranks.

    Those are the arrays that go through MPI, and leave out what a meeting's message holds.
    """
    counts, submit, meet, move = Counter(), tasks.Job.submit, lockstep.meet, lockstep.move

    def moving(purpose, sends, receives):
        counts["sent"] += sum(array.nbytes for _, array in sends)
        move(purpose, sends, receives)

    def counting(name, function):
        return lambda *given, **named: counts.update([name]) or function(*given, **named)

    with (
        patch.object(tasks.Job, "submit", counting("launches", submit)),
        patch.object(lockstep, "meet", counting("meetings", meet)),
        patch.object(lockstep, "move", moving),
    ):
        yield counts
    counts["sent"] = sum(collectives.all_gather("counting", counts["sent"]))


def resident_bytes(field="VmRSS"):
    lines = (line.split() for line in Path("/proc/self/status").read_text().splitlines())
    return next(int(words[1]) << 10 for words in lines if words[0] == f"{field}:")


def restart_peak():
    """Returns what is resident now, from which `resident_bytes("VmHWM")` starts again."""
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    return resident_bytes()


def growth(function):
    """How far it raises the fullest rank's peak, with no pages left over from earlier work."""
    dl.wait()
    pool.collect()
    for spare in pool.spare:
        pool.give_back_pages(spare)
    recycling.keep_at_most(0)
    before = restart_peak()
    result = function()  # noqa: F841  # or it would never be computed
    dl.wait()
    return max(collectives.all_gather("measuring", resident_bytes("VmHWM") - before))


def interface_bytes(name):
    """Those received and those sent."""
    lines = (
        line.replace(":", " ").split() for line in Path("/proc/net/dev").read_text().splitlines()
    )
    return next((int(words[1]), int(words[9])) for words in lines if words[0] == name)
