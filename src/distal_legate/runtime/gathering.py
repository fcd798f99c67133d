"""Tells the user when a call that did not ask for it copies a large tensor whole to the host."""

import inspect
import traceback
import warnings

from distal_legate.options import gather_policy

#: Every rank keeps a copy of a tensor up to this size in any case.
LARGE = 1 << 20


class GatherWarning(UserWarning):
    """A call copies a large tensor whole to the host of every rank.

    Under `options(gather="raise")` it is raised as an exception, before anything is copied.
    """

    __module__ = "distal_legate"


def note(what: str, nbytes: int, *, is_distributed: bool = False) -> None:
    """Call it before `what`, a function's name, gathers a tensor of this size.

    A tensor that has a distribution counts as large, whatever its size.
    """
    policy = gather_policy.get()
    if policy == "allow" or not (nbytes > LARGE or is_distributed):
        return
    warning = GatherWarning(
        f"{what} copies a whole tensor of {nbytes:,} bytes to the host of every rank. If that is "
        'meant, pass it .numpy(), or use options(gather="allow").'
    )
    if policy == "raise":
        raise warning
    warnings.warn(warning, stacklevel=_users_level())


def _users_level() -> int:
    """How far up from `note` the first frame is that is neither this package's nor NumPy's."""
    frames = traceback.walk_stack(inspect.currentframe())
    modules = (frame.f_globals.get("__name__", "") for frame, _ in frames)
    is_ours = [name.partition(".")[0] in ("distal_legate", "numpy") for name in modules]
    return is_ours.index(False) if False in is_ours else 1
