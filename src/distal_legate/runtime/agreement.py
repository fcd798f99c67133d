"""Every rank runs the whole program, and Legate does not notice when their data differ."""

import hashlib

import numpy as np

from distal_legate.runtime import collectives, config


def check_same(what: str, description: object, values: np.ndarray | None = None) -> None:
    """Raise on all ranks unless they agree. Otherwise each would supply its part of a mixture."""
    if config.hardware().ranks == 1:
        return
    digest = hashlib.sha1(repr(description).encode(), usedforsecurity=False)
    if values is not None and values.size:
        for part in np.nditer(values, ["external_loop", "buffered"], order="C", buffersize=1 << 16):
            digest.update(part.tobytes())  # type: ignore[attr-defined]
    first, *others = collectives.all_gather(
        f"checking {what[:1].lower()}{what[1:]}", digest.digest(), key="a comparison"
    )
    if differing := [rank for rank, other in enumerate(others, start=1) if other != first]:
        raise ValueError(
            f"{what} is not the same on rank {differing[0]} as on rank 0, and every rank must give "
            "the same. Seed random numbers, or make the tensor with random, from_function or read."
        )
