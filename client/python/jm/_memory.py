"""Memory that the daemon can reach. Every view of it is a NumPy array whose chain of bases ends here."""

from __future__ import annotations

import ctypes
import fcntl
import mmap
import os
import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._descriptor import Descriptor, new_memfd
from ._library import Error, Handle, answered, check, lib
from ._session import borrow_lane

HOST = "host"

# Unlike the mmap module, libc holds no descriptor open for a mapping.
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]


class Memory:
    """`descriptor`, which this object then owns, lets any process and connection reach the same memory."""

    def __init__(
        self, size: int, location: str, descriptor: int | None, buffer: Handle | None = None
    ) -> None:
        self.size = size
        self.location = location
        self._descriptor = None if descriptor is None else Descriptor(descriptor)
        self._buffer = buffer
        if location == HOST:
            # A mapping of our own, unlike libjm's, outlasts the connection and stays valid after a fork.
            access = (mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED, self.share())
        else:
            # Mere addresses, with which NumPy works out the shapes and strides of views.
            access = (mmap.PROT_READ, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1)
        self.address: int = _libc.mmap(None, size, *access, 0)
        if self.address == -1:
            raise MemoryError(f"cannot map {size} bytes: {os.strerror(ctypes.get_errno())}")
        weakref.finalize(self, _libc.munmap, self.address, size).atexit = False

    @property
    def __array_interface__(self) -> dict[str, object]:
        return {"version": 3, "shape": (self.size,), "typestr": "|u1", "data": (self.address, False)}

    def view(
        self,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        offset: int = 0,
        strides: tuple[int, ...] | None = None,
    ) -> NDArray[Any]:
        return np.ndarray(shape, dtype, np.asarray(self), offset, strides)

    def offset_of(self, view: NDArray[Any]) -> int:
        return view.ctypes.data - self.address if view.size else 0

    def is_cut_off(self, connection: Handle) -> bool:
        """Whether this is host memory that the daemon can reach no more, though the program can."""
        if self.location != HOST or self._buffer_of(connection):
            return False
        return not (self._descriptor and self._descriptor.number())

    def _buffer_of(self, connection: Handle) -> Handle | None:
        buffer = self._buffer
        return buffer if buffer and buffer.owner is connection else None

    def buffer(self, connection: Handle) -> Handle:
        buffer = self._buffer_of(connection)
        if not buffer:
            if not self._descriptor:
                raise Error(
                    f"this array on {self.location} belongs to another process, or to a lost daemon; "
                    "for a child of fork to use it, call its share() first",
                    "not_found",
                )
            buffer = Handle(connection, lib.jm_buffer_free, lib.jm_buffer_import, connection, self.share())
            self._buffer = buffer
        return buffer

    def share(self) -> int:
        if not self._descriptor:
            made = ctypes.c_int()
            check(answered(lib.jm_buffer_share, self._buffer, ctypes.byref(made)))
            self._descriptor = Descriptor(made.value)
        number = self._descriptor.number()
        if number is None:
            raise Error(f"the program has closed the descriptor of this array on {self.location}", "invalid")
        return number


def allocate(size: int, location: str) -> Memory:
    """New memory reads as zero."""
    size = max(size, 1)
    if size >= 1 << 63:
        raise MemoryError(f"cannot allocate {size} bytes")
    if location != HOST:
        with borrow_lane(location) as lane:
            buffer = Handle(lane.connection, lib.jm_buffer_free, lib.jm_buffer_device, lane.queue, size)
        return Memory(size, lane.device, None, buffer)
    memory = Memory(size, HOST, new_memfd())
    descriptor = memory.share()
    os.ftruncate(descriptor, size)
    fcntl.fcntl(descriptor, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)
    return memory


def store_constant(values: NDArray[Any], device: str) -> Memory:
    """`values` is contiguous and not empty."""
    with borrow_lane(device) as lane:
        arguments = (lane.queue, values.ctypes.data, values.nbytes)
        buffer = Handle(lane.connection, lib.jm_buffer_free, lib.jm_buffer_constant, *arguments)
    return Memory(values.nbytes, lane.device, None, buffer)


def memory_of(view: NDArray[Any]) -> Memory | None:
    owner: object = view
    while owner is not None and not isinstance(owner, Memory):
        owner = getattr(owner, "base", None)
    return owner


def device_of(view: NDArray[Any]) -> str | None:
    memory = memory_of(view)
    return memory.location if memory and memory.location != HOST else None
