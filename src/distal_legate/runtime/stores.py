"""Legate stores, and their safe destruction."""

import itertools
import math
from collections import deque
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from distal_legate.notation.dtypes import DType
from distal_legate.planning.launches import Claim
from distal_legate.runtime import access
from distal_legate.runtime.failures import Health
from distal_legate.runtime.residents import Residents
from distal_legate.runtime.workarounds import forks
from distal_legate.storage.homes import Home
from distal_legate.storage.shares import MAX_DIMENSIONS as MAX_DIMENSIONS
from distal_legate.storage.shares import Shares
from distal_legate.storage.views import View


@dataclass(eq=False)
class Instance:
    """The addresses of a store's first instance, once a task has seen it. Only in one process."""

    start: int = 0
    end: int = 0
    #: Whether tasks have seen it, and no other.
    is_alone: bool = False


@dataclass(eq=False)
class Site:
    """Where one of several ranks has its share of a store, in an instance that is valid."""

    shares: Shares
    #: The boxes that the instances hold: the shares, and any margins around them.
    reach: Shares
    #: The address of this rank's reach.
    start: int
    strides: tuple[int, ...]
    #: Whether no launch has read the store since, so that it may also be written by address.
    is_exclusive: bool = True
    #: The names of the halos that the margins hold.
    kept: set[bytes] = field(default_factory=set)

    def span(self, rank: int, itemsize: int) -> tuple[int, int]:
        """The address of the first byte, and the one after the last."""
        last = int((self.reach.boxes.extents[rank] - 1) @ self.strides)
        return self.start, self.start and self.start + last + itemsize


@dataclass(eq=False)
class Allocation:
    """A logical store, and what is known of its memory."""

    logical: Any
    #: The most of it, in bytes, that one rank keeps.
    size: int
    tilings: dict[object, Any] = field(default_factory=dict)
    instance: Instance = field(default_factory=Instance)
    #: Whether another library may hold it too.
    is_shared: bool = False
    #: Whether a GPU or cuPyNumeric has used it, so that the known instance may be stale.
    is_scattered: bool = False
    #: Its other instances, by their boxes: their bytes on the fullest rank, and those on GPUs.
    copies: dict[int, int] = field(default_factory=dict)
    in_framebuffers: dict[int, Claim] = field(default_factory=dict)
    last_on_gpus: int = 0
    #: The key of instances there that are sure to be valid. Legion may have collected the others.
    valid_on_gpus: int | None = None
    #: Whether GPUs wrote it last, so that the host does not have its values.
    is_on_gpus: bool = False
    #: On several ranks: this rank's instances, and where those of a small store were last seen.
    residents: Residents = field(default_factory=Residents)
    spans: list[tuple[int, int]] = field(default_factory=list)
    #: Also on several ranks: where the values lie, and where this rank has its share of them.
    home: Home | None = None
    site: Site | None = None
    may_widen: bool = True
    #: If it may serve again: what for, the number of its last store, and whether it takes pages.
    kind: object = None
    number: int = -1
    has_pages: bool = False

    def __post_init__(self) -> None:
        forks.holders.add(self)

    def leave_gpus(self) -> None:
        """Note that its instances in the framebuffers are no longer valid."""
        self.in_framebuffers.clear()
        self.valid_on_gpus, self.is_on_gpus = None, False

    def lend(self, *, is_written: bool) -> None:
        """Note that Legion is about to work on it."""
        if is_written:
            self.site, self.is_on_gpus = None, False
        elif self.site is not None:
            self.site.is_exclusive = False


#: Destroying a store calls Legion, which only the main thread may do. They wait here until it does.
dropped: deque[Allocation] = deque()
live: "WeakValueDictionary[int, Store]" = WeakValueDictionary()
_numbers = itertools.count()


class Store:
    """A buffer in Legate. Axes past the sixth are folded into it, so boxes span those whole."""

    #: Legion orders the launches on a store, so none need wait for its tasks.
    blocks = False

    def __init__(self, allocation: Allocation, shape: tuple[int, ...]) -> None:
        self.allocation, self.shape, self.health = allocation, shape, Health()
        #: The launches that write it, of which some may have finished.
        self.writers: list[Any] = []
        #: The same on every rank.
        self.number = allocation.number = next(_numbers)
        live[self.number] = self

    @property
    def logical(self) -> Any:
        return self.allocation.logical

    @property
    def dtype(self) -> DType:
        return np.dtype(self.logical.type.to_numpy_dtype())

    @property
    def site(self) -> Site:
        """Of one that is settled."""
        assert self.allocation.site is not None
        return self.allocation.site

    def tiling(self, tile: tuple[int, ...], colours: tuple[int, ...]) -> Any:
        tilings = self.allocation.tilings
        if (tile, colours) not in tilings:
            tilings[tile, colours] = self.logical.partition_by_tiling(tile, colours)
        return tilings[tile, colours]

    def __del__(self, dropped: deque[Allocation] = dropped) -> None:
        dropped.append(self.allocation)
        del self.allocation


class StoreView(Store):
    """A store, as a buffer that is a view of it. Its shape is still the store's."""

    def __init__(self, base: Store, whole: View, view: View) -> None:
        self.base, self.whole, self.view = base, whole, view
        self.allocation, self.shape, self.health = base.allocation, base.shape, base.health
        self.writers, self.number = base.writers, base.number

    def __del__(self) -> None:  # type: ignore[override]
        """The allocation is the base's."""


def type_of(dtype: DType) -> Any:
    return getattr(access.legate(), "bool_" if dtype.kind == "b" else dtype.name)


def folded(shape: tuple[int, ...]) -> tuple[int, ...]:
    kept = MAX_DIMENSIONS - 1
    return shape if len(shape) <= MAX_DIMENSIONS else (*shape[:kept], math.prod(shape[kept:]))
