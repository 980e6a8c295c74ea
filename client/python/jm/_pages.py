"""Shared memory. An array has its own memfd while descriptors are plenty, and else part of an arena."""

from __future__ import annotations

import ctypes
import fcntl
import mmap
import os
import resource
import sys
import threading
import weakref

from ._core import Block, Buffer, Connection, view
from ._descriptor import Descriptor, new_memfd
from ._errors import Error
from ._session import HOST
from ._types import U8, Array, code_of

_ARENA_BYTES = 4 << 20
_LARGEST_IN_ARENA = 16 << 20
_MOST_SEGMENTS = 1024  # each is one of the user's buffers at the daemon
_MAP_FIXED = 0x10

# Unlike the mmap module, libc holds no descriptor open for a mapping.
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
_libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


class Segment:
    """A memfd."""

    def __init__(self, descriptor: int, size: int, is_arena: bool = False) -> None:
        self.descriptor, self.size, self.is_arena = Descriptor(descriptor), size, is_arena
        self.used = 0
        self._whole: tuple[Connection, Array] | None = None
        _segments.add(self)

    @staticmethod
    def make(size: int, is_arena: bool = False) -> Segment:
        segment = Segment(number := new_memfd(), size, is_arena)
        os.ftruncate(number, size)
        fcntl.fcntl(number, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)
        return segment

    def on(self, connection: Connection) -> Array | None:
        """Its bytes as jobs name them. None if the program has closed the descriptor, so that they cannot."""
        whole = self._whole
        if not whole or whole[0] is not connection:
            if not self.descriptor.is_open():
                return None
            block = Block(self.size, None, None, -1, Buffer(connection, self.descriptor.number(HOST)))
            self._whole = whole = (connection, view(block, code_of(U8), (self.size,)))
        return whole[1]


class _Process:
    """It is replaced at each fork, in the parent too: the other process may still use what was there."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.arena: weakref.ref[Segment] | None = None


_segments: weakref.WeakSet[Segment] = weakref.WeakSet()
_process = _Process()


def _note_fork() -> None:
    global _process
    _process = _Process()


os.register_at_fork(before=_note_fork, after_in_parent=_note_fork, after_in_child=_note_fork)


def _map(address: int | None, size: int, segment: Segment, offset: int) -> int:
    """A mapping of our own, unlike libjm's, outlasts the connection and stays valid after a fork."""
    flags = mmap.MAP_SHARED | (_MAP_FIXED if address else 0)
    access = mmap.PROT_READ | mmap.PROT_WRITE
    mapped: int = _libc.mmap(address, size, access, flags, segment.descriptor.number(HOST), offset)
    if mapped == -1:
        raise MemoryError(f"cannot map {size} bytes: {os.strerror(ctypes.get_errno())}")
    return mapped


class Pages:
    """One array's part of a segment. In an arena, the byte after them says that they have moved out."""

    def __init__(self, segment: Segment, offset: int, size: int) -> None:
        self.segment, self.offset, self.size = segment, offset, size
        self._span = size + segment.is_arena
        self.address = _map(None, self._span, segment, offset)
        self._process = _process

    def __del__(self) -> None:
        if hasattr(self, "address") and not sys.is_finalizing():
            if self.segment.is_arena and self._process is _process:
                _libc.madvise(self.address, self._span, mmap.MADV_REMOVE)
            _libc.munmap(self.address, self._span)

    def check(self) -> None:
        if self.segment.is_arena and ctypes.string_at(self.address + self.size, 1) != b"\0":
            raise Error(
                "another process has sent this array since the fork; call its share() before the fork"
            )

    def share(self) -> int:
        """A descriptor of these pages alone. They keep their address, so NumPy's views stay valid."""
        with _process.lock:
            self.check()
            if self.segment.is_arena:
                own = Pages(Segment.make(self._span), 0, self._span)
                old = Pages(self.segment, self.offset, self.size)
                old._process = self._process
                ctypes.memmove(own.address, self.address, self.size)
                _map(self.address, self._span, own.segment, 0)
                self.segment, self.offset = own.segment, 0
                ctypes.memset(old.address + self.size, 1, 1)
        return self.segment.descriptor.number(HOST)


def own_pages(size: int) -> Pages:
    return Pages(Segment.make(size), 0, size)


def new_pages(size: int) -> Pages:
    """They read as zero: no part of an arena is used twice."""
    size = max(size, 1)
    plenty = min(resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 8, _MOST_SEGMENTS)
    if size > _LARGEST_IN_ARENA or len(_segments) < plenty:
        return own_pages(size)
    span, process = (size // mmap.PAGESIZE + 1) * mmap.PAGESIZE, _process
    with process.lock:
        arena = process.arena() if process.arena else None
        if not arena or arena.used + span > arena.size or not arena.descriptor.is_open():
            arena = Segment.make(max(_ARENA_BYTES, 32 * span), is_arena=True)
            process.arena = weakref.ref(arena)
        arena.used += span
        return Pages(arena, arena.used - span, size)
