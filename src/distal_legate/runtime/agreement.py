"""Every rank runs the whole program, and Legate does not notice when their data differ.

Each rank would then supply its part of a mixture. These checks raise `ValueError` on all instead.
"""

import hashlib

import numpy as np

from distal_legate.runtime import collectives, config, fingerprints


def check_same(what: str, description: object, values: np.ndarray | None = None) -> None:
    """Raise on all ranks unless the `repr` of the description, and the values, are the same."""
    if config.rank_count() == 1:
        return
    of_values = None if values is None else fingerprints.of_array(values)
    if rank := _first_to_differ(what, (description, of_values)):
        raise ValueError(
            f"{what} is not the same on rank {rank} as on rank 0, and every rank must give "
            "the same. Seed random numbers, or make the tensor with random, from_function or read."
        )


def check_same_function(what: str, function: object) -> None:
    """Raise on all ranks unless a callable has the same code, and reads the same values now."""
    if config.rank_count() == 1:
        return
    parts = fingerprints.of_parts(function)
    if rank := _first_to_differ(what, list(parts.values())):
        everyone = collectives.all_gather("comparing functions", parts)
        first, other = everyone[0], everyone[rank]
        part = next((name for name in first if first[name] != other.get(name)), "its code")
        raise ValueError(
            f"{what} is not the same on rank {rank} as on rank 0: {part} differs. Every rank "
            "must give the same function, with the same values in all that it reads. Seed random "
            "numbers."
        )


def _first_to_differ(what: str, description: object) -> int:
    """The first rank that differs from rank 0, or 0 if none does."""
    digest = hashlib.sha1(repr(description).encode(), usedforsecurity=False).digest()
    purpose = f"checking {what[:1].lower()}{what[1:]}"
    digests = collectives.all_gather(purpose, digest, key="a comparison")
    return next((rank for rank, other in enumerate(digests) if other != digests[0]), 0)
