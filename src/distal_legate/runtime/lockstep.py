"""Keeps the ranks in step, since Legion hangs or aborts when their launches differ.

Every collective call begins with the same all-gather of a small block, which says what the call is
for. So calls that do not belong together still meet, and all ranks see that they differ. Exiting
is such a call too.
"""

import hashlib
import pickle
import struct
import traceback
from collections import defaultdict
from collections.abc import Callable, Sequence

from distal_legate.runtime import cluster, mpi

#: The digest of the purpose, the length of the message, and the message if it fits.
_INLINE = 240
_BLOCK = struct.Struct(f"8sQ{_INLINE}s")
_RANKS_NAMED = 4
_RULE = (
    "Every rank must make the same calls in the same order. Reading a tensor is such a call: "
    "read it on all ranks, and then use the value on one."
)

_world: mpi.World | None = None
#: Why the ranks are out of step. They never get back into it.
_lost: str | None = None
#: A digest of the work that this rank has done by itself.
_history = b""


def join() -> None:
    """Connect to the other ranks, or raise if the launcher has started each as a job of its own."""
    global _world  # noqa: PLW0603
    _world = _world or mpi.World()
    cluster.check_joined(_world.size)


def has_peers() -> bool:
    return _world is not None and _world.size > 1


def note(*work: object) -> None:
    """Of work for which the ranks do not meet. They compare it when they next do."""
    global _history  # noqa: PLW0603
    _history = _digest(work)


def _digest(what: object) -> bytes:
    return hashlib.blake2b(_history + repr(what).encode(), digest_size=8).digest()


def meet(
    purpose: str,
    key: object = None,
    message: bytes = b"",
    before_sleeping: Callable[[], object] = lambda: None,
) -> Sequence[bytes | bytearray]:
    """Every rank's message. Raises `RuntimeError` on all if they come for different things.

    `purpose` completes "rank 0 is ...". The ranks compare the `repr` of `key`, or else the purpose.
    """
    if _lost:
        raise RuntimeError(_lost)
    digest = _digest(key or purpose)
    try:
        messages = _gathered(digest, message, before_sleeping)
        if messages is None:
            own = pickle.dumps(purpose + _place())
            doings = _gathered(b"", own, before_sleeping) or ()
            _lose_step(_disagreement(list(map(pickle.loads, doings))))
            raise RuntimeError(_lost)
    except BaseException as error:
        note_interruption(error, purpose)
        raise
    return messages


def swap(
    purpose: str, outgoing: Sequence[bytes], sizes: Sequence[int]
) -> Sequence[bytes | bytearray]:
    """Just after a meeting, send each rank its message and get one of a known size from each."""
    assert _world is not None
    try:
        return _world.swap(outgoing, sizes)
    except BaseException as error:
        note_interruption(error, purpose)
        raise


def move(purpose: str, sends: Sequence[mpi.Post], receives: Sequence[mpi.Post]) -> None:
    """Just after a meeting, pass arrays straight from one rank's memory to another's."""
    assert _world is not None
    try:
        _world.move(sends, receives)
    except BaseException as error:
        note_interruption(error, purpose)
        raise


def note_interruption(error: BaseException, purpose: str) -> None:
    """This rank has left a call that the others go on with."""
    if _world is not None and has_peers():
        _lose_step(
            f"Rank {_world.rank} is out of step with the others, since {type(error).__name__} "
            f"stopped it while it was {purpose}."
        )


def is_lost() -> bool:
    return _lost is not None


def _lose_step(reason: str) -> None:
    global _lost  # noqa: PLW0603
    _lost = _lost or reason


def leave() -> None:
    if _world is not None:
        _world.close()


def _gathered(
    digest: bytes, message: bytes, before_sleeping: Callable[[], object]
) -> Sequence[bytes | bytearray] | None:
    """None if the digests differ."""
    assert _world is not None
    blocks = _world.all_gather(_BLOCK.pack(digest, len(message), message), before_sleeping)
    digests, sizes, starts = zip(*_BLOCK.iter_unpack(blocks), strict=True)
    if len(set(digests)) > 1:
        return None
    if max(sizes) > _INLINE:
        return _world.swap([message] * _world.size, sizes)
    return [start[:size] for start, size in zip(starts, sizes, strict=True)]


def _place() -> str:
    """The innermost line of the user's that is running."""
    for frame, line in traceback.walk_stack(None):
        module = str(frame.f_globals.get("__name__"))
        if module.partition(".")[0] not in ("distal_legate", "contextlib", "numpy", "runpy"):
            return f", at {frame.f_code.co_filename}:{line}"
    return ""


def _disagreement(doings: list[str]) -> str:
    ranks_by_doing = defaultdict(list)
    for rank, doing in enumerate(doings):
        ranks_by_doing[doing].append(rank)
    lines = ["The ranks are making different calls."]
    for doing, (first, *others) in list(ranks_by_doing.items())[:_RANKS_NAMED]:
        who = f"Rank {first} and {len(others)} more are" if others else f"Rank {first} is"
        lines.append(f"  {who} {doing}")
    if len(ranks_by_doing) == 1:
        lines.append("  but not all on the same tensors, or not after the same calls.")
    return "\n".join([*lines, _RULE])
