"""The package's own descriptors, which the program may close. None is 0, 1 or 2, where prints would land."""

from __future__ import annotations

import atexit  # noqa: F401 (weakref.finalize would import it during a call, which a fork may catch halfway)
import fcntl
import os
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from ._errors import Error

_FIRST_FREE = 3

# By number. The file alone would not tell apart two descriptors that had the same number and the same file.
_owners: dict[int, object] = {}


@contextmanager
def standard_filled() -> Iterator[None]:
    """Meanwhile, those of 0, 1 and 2 that are closed hold a filler that fails every read and write."""
    with ExitStack() as fillers:
        while (filler := os.open("/", os.O_PATH)) < _FIRST_FREE:
            fillers.callback(os.close, filler)
        os.close(filler)
        yield


def new_memfd() -> int:
    """Another thread may free a low number at any moment, and a memfd that lands there may be printed to."""
    while True:
        with standard_filled():
            number = os.memfd_create("jm", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
        if number >= _FIRST_FREE:
            return number
        os.close(number)


def _file_at(number: int) -> tuple[int, int] | None:
    try:
        status = os.fstat(number)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _is_ours(number: int, owner: object, file: object) -> bool:
    return _owners.get(number) is owner and _file_at(number) == file


def _close(number: int, owner: object, file: object) -> None:
    if _is_ours(number, owner, file):
        os.close(number)


class Descriptor:
    """Owns `number`, and closes it when unreferenced."""

    def __init__(self, number: int) -> None:
        if number < _FIRST_FREE:  # another thread's filler went at the wrong moment
            low, number = number, fcntl.fcntl(number, fcntl.F_DUPFD_CLOEXEC, _FIRST_FREE)
            os.close(low)
        _owners[number] = object()
        self._claim = (number, _owners[number], _file_at(number))
        weakref.finalize(self, _close, *self._claim).atexit = False

    def is_open(self) -> bool:
        return _is_ours(*self._claim)

    def number(self, location: str) -> int:
        if not self.is_open():
            raise Error(f"the program has closed the descriptor of this array on {location}")
        return self._claim[0]
