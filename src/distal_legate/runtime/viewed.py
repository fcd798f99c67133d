"""A view of a tensor's contents, as a kernel's operand."""

from typing import Any

from distal_legate.notation.dtypes import Array
from distal_legate.planning.launches import Mode
from distal_legate.runtime.contents import Contents
from distal_legate.runtime.stores import StoreView
from distal_legate.storage.homes import Home
from distal_legate.storage.views import View


class Viewed:
    """It has the part of `Contents` that running a program needs."""

    def __init__(self, base: Contents, view: View) -> None:
        self._base, self._view = base, view
        self.shape, self.strides, self.dtype = view.shape, view.strides, view.dtype

    @property
    def host(self) -> Array | None:
        return self._base.host

    @property
    def stays_on_host(self) -> bool:
        return self._base.stays_on_host

    @property
    def is_untouched(self) -> bool:
        return self._base.is_untouched

    def start_on_gpus(self) -> None:
        self._base.start_on_gpus()

    def unallocated_bytes(self, preferred: Home | None = None) -> int:
        return self._base.unallocated_bytes()

    def store(self, preferred: Home | None = None, *, overwritten: bool = False) -> Any:
        whole = View.whole(self._base.shape, self._base.dtype)
        return StoreView(self._base.store(), whole, self._view)

    def note_written_at(self, home: Home) -> None:
        """That is not the base's home."""

    def agree(self) -> None:
        self._base.agree()

    def trust(self) -> None:
        self._base.trust()

    def array(self, mode: Mode) -> Array:
        return self._view.of(self._base.array(mode if mode is Mode.READ else Mode.UPDATE))

    def address(self, mode: Mode) -> int:
        return self._base.address(mode if mode is Mode.READ else Mode.UPDATE) + self._view.offset

    def on_host(self) -> Array:
        return self._view.of(self._base.on_host())
