"""jm.h, for ctypes, which lets go of the GIL during every call."""

from __future__ import annotations

import os
import struct
import time
import weakref
from collections.abc import Iterable, Sequence
from ctypes import (
    CDLL,
    POINTER,
    Structure,
    Union,
    byref,
    c_char,
    c_char_p,
    c_double,
    c_int,
    c_int64,
    c_size_t,
    c_uint32,
    c_uint64,
    c_void_p,
)
from pathlib import Path
from typing import Any, Callable

MAX_RANK, MAX_OPERANDS, ANY_RANK = 8, 16, 2**32 - 1
IMPLIED_OUTPUTS, LIKE_INPUTS = "*", 1
PENDING, BUSY = 1, 8

# Python raises KeyboardInterrupt only between calls, so none may wait long for a stopped daemon.
SILENCE_MS = 200
_RETRY_SECONDS = 0.01

# Each in the order of its enum.
STATUSES = (
    "ok pending invalid unsupported not_found no_daemon denied limit busy no_memory cancelled aborted "
    "device_lost forked protocol system"
).split()
# With NumPy's name for each type, so that ml_dtypes is needed only by those who use its types.
NUMPY_NAMES = {
    "none": None,
    **{f"f{bits}": f"float{bits}" for bits in (64, 32, 16)},
    **{"bf16": "bfloat16", "e4m3": "float8_e4m3fn", "e5m2": "float8_e5m2"},
    **{f"{u or 's'}{bits}": f"{u}int{bits}" for bits in (8, 16, 32, 64) for u in ("", "u")},
    **{"c32": None, "c64": "complex64", "c128": "complex128", "bool": "bool"},
}
TYPES = list(NUMPY_NAMES)
PRECISIONS = ["full", "tf32", "split"]
GEMM, APPLY = range(2)
REAL, INTEGER, UNSIGNED, COMPLEX = range(4)


class Error(Exception):
    """A failure in libjm or the daemon. `code` is a word such as "invalid" or "no_daemon"."""

    __module__ = "jm"

    def __init__(self, sentence: str, code: str) -> None:
        super().__init__(sentence, code)
        self.code = code

    def __str__(self) -> str:
        return str(self.args[0])


class Refusal(Error, ValueError):
    """Of arguments that make no job."""


def _fields(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class Combination(Structure):
    _fields_ = [
        *_fields(c_int, "a b c d precision"),
        *_fields(c_uint32, "msize nsize ksize max_msize max_nsize max_ksize"),
    ]


class BlockIo(Structure):
    _fields_ = [
        *_fields(c_uint32, "load store prefetch base_alignment pitch_alignment width_alignment min_width"),
        ("max_pitch", c_uint64),
    ]


class Rate(Structure):
    _fields_ = [*_fields(c_int, "type precision"), ("flops", c_double)]


class DeviceInfo(Structure):
    _fields_ = [
        *_fields(c_char_p, "name uuid model arch engine note"),
        ("memory", c_uint64),
        ("block_io", BlockIo),
        ("combinations", POINTER(Combination)),
        ("combination_count", c_size_t),
        ("kernels", c_void_p),
        ("kernel_count", c_size_t),
        ("rates", POINTER(Rate)),
        ("rate_count", c_size_t),
        ("link_rate", c_double),
    ]


class Operand(Structure):
    _fields_ = [
        ("name", c_char_p),
        ("buffer", c_void_p),
        ("offset", c_uint64),
        *_fields(c_int, "type packing"),
        ("rank", c_uint32),
        *_fields(c_int64 * MAX_RANK, "sizes strides"),
    ]


_pack_operand = struct.Struct(f"PPQiiI{2 * MAX_RANK}q").pack


def operand(
    code: int, shape: Sequence[int] | None, strides: Sequence[int] = (), place: Any = (0, 0)
) -> bytes:
    """An Operand with no name. Packing one is far quicker than setting its fields."""
    sizes, zeros = shape or (), (0,) * MAX_RANK
    rank = ANY_RANK if shape is None else len(shape)
    return _pack_operand(
        0, *place, code, 0, rank, *(*sizes, *zeros)[:MAX_RANK], *(*strides, *zeros)[:MAX_RANK]
    )


class Value(Union):
    _fields_ = [("real", c_double), ("integer", c_int64), ("unsigned_integer", c_uint64)]


class Scalar(Structure):
    _fields_ = [("name", c_char_p), ("kind", c_int), ("value", Value), ("imag", c_double)]


class Job(Structure):
    _fields_ = [
        ("struct_size", c_size_t),
        *_fields(c_int, "kind precision"),
        ("program", c_char_p),
        ("operands", POINTER(Operand)),
        ("operand_count", c_size_t),
        ("scalars", POINTER(Scalar)),
        ("scalar_count", c_size_t),
        *_fields(c_uint32, "conjugate_a conjugate_b tile_m tile_n tile_k reserved"),
        ("kernel", c_char_p),
    ]

    def set_operands(self, names: Iterable[str], packed: list[bytes]) -> None:
        operands = (Operand * len(packed)).from_buffer_copy(b"".join(packed))
        for named, name in zip(operands, names):
            named.name = c_string(name)
        self.operands, self.operand_count = operands, len(packed)


class Shape(Structure):
    _fields_ = [("rank", c_uint32), ("sizes", c_int64 * MAX_RANK)]


class Description(Structure):
    _fields_ = [
        *_fields(c_size_t, "struct_size operand_count output_count"),
        ("operands", Operand * (MAX_OPERANDS + 2)),
        ("outputs", c_uint32 * MAX_OPERANDS),
        *_fields(c_uint32, "read written rank"),
        ("sizes", c_int64 * MAX_RANK),
        ("names", c_char * 64 * (MAX_OPERANDS + 2)),
        ("shapes", Shape * (MAX_OPERANDS + 2)),
    ]


lib = CDLL(str(Path(__file__).with_name("libjm.so")))

# The result, then the arguments.
_SIGNATURES: dict[str, list[Any]] = {
    "jm_error": [c_char_p],
    "jm_connect_bounded": [c_int, c_char_p, c_int, c_void_p],
    "jm_disconnect": [None, c_void_p],
    "jm_query": [c_int, c_void_p, c_char_p, c_void_p],
    "jm_inventory_device": [POINTER(DeviceInfo), c_void_p, c_size_t],
    "jm_inventory_free": [None, c_void_p],
    "jm_queue_open": [c_int, c_void_p, c_char_p, c_void_p],
    "jm_queue_close": [None, c_void_p],
    "jm_queue_device": [c_char_p, c_void_p],
    "jm_buffer_device": [c_int, c_void_p, c_uint64, c_void_p],
    "jm_buffer_constant": [c_int, c_void_p, c_void_p, c_uint64, c_void_p],
    "jm_buffer_share": [c_int, c_void_p, c_void_p],
    "jm_buffer_import": [c_int, c_void_p, c_int, c_void_p],
    "jm_buffer_free": [None, c_void_p],
    "jm_job_describe": [c_int, c_void_p, c_uint32, c_void_p],
    "jm_submit": [c_int, c_void_p, c_void_p, c_void_p],
    "jm_cancel": [c_int, c_void_p, c_uint64],
    "jm_wait": [c_int, c_void_p, c_uint64, c_int, c_void_p],
}
for _name, (_result, *_arguments) in _SIGNATURES.items():
    getattr(lib, _name).restype = _result
    getattr(lib, _name).argtypes = _arguments


def answered(call: Callable[..., int], *arguments: object) -> int:
    """Repeats a call for as long as the daemon is silent."""
    while (status := call(*arguments)) == PENDING:
        time.sleep(_RETRY_SECONDS)
    return status


def check(status: int, kind: type[Error] = Error) -> None:
    if status:
        code = STATUSES[status] if 0 < status < len(STATUSES) else "unknown"  # from a later daemon
        raise kind(lib.jm_error().decode(errors="replace"), code)


def c_string(text: str) -> bytes:
    if "\0" in text:
        raise ValueError(f"{text!r} holds a null character")
    return text.encode()


def _release(free: Callable[[c_void_p], None], pointer: c_void_p, pid: int, _owner: Handle | None) -> None:
    if os.getpid() == pid:
        free(pointer)


class Handle:
    """What `make(*arguments, &pointer)` gives. It keeps its owner alive, and is freed when unreferenced."""

    def __init__(
        self,
        owner: Handle | None,
        free: Callable[[c_void_p], None],
        make: Callable[..., int],
        *arguments: object,
    ) -> None:
        self.owner = owner
        self._as_parameter_ = c_void_p()
        check(answered(make, *arguments, byref(self._as_parameter_)))
        self.close = weakref.finalize(self, _release, free, self._as_parameter_, os.getpid(), owner)
        self.close.atexit = False  # another thread may still be using it
