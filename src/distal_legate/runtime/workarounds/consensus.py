"""On several ranks Legate frees a dropped store only once all have agreed that it is dropped.

They compare notes when enough new stores have been made, and no call asks for it. So new stores can
run out of room that dropped ones still hold.
"""

from distal_legate.runtime import access, config

#: One round is begun, and takes effect when the next begins.
_ROUNDS = 3


def free_dropped_stores() -> None:
    """Collective. A store counts by its size, and takes no memory if it is only filled."""
    core = access.legate()
    for _ in range(_ROUNDS):
        core.get_legate_runtime().create_store(core.int8, (config.hardware().memory,)).fill(0)
