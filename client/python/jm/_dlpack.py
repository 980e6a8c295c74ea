"""DLPack, through NumPy. A device's memory has no address in this process, so it can only be copied."""

from __future__ import annotations

from typing import Any

import numpy as np

from ._core import swap_dlpack_code
from ._creation import asarray
from ._storing import values_of
from ._types import Array, checked

CPU, OTHER_DEVICE = (1, 0), (12, 0)
_UNSIGNED = 1
_CODES = {"bfloat16": 4, "float8_e4m3fn": 10, "float8_e5m2": 12}  # of the types that NumPy lacks


def to_capsule(x: Array, copy: bool | None, **keywords: Any) -> Any:
    if keywords["dl_device"] not in (None, CPU):
        raise BufferError(f"jm exports only to the CPU, not to the device {keywords['dl_device']}")
    if x._block.device and copy is False:
        raise BufferError(f"an array on {x.device} cannot be exported without a copy")
    values, code = values_of(x), _CODES.get(x.dtype.name)
    values = values.copy() if copy and not x._block.device else values
    given = {name: value for name, value in keywords.items() if value is not None}
    capsule = (values.view(f"u{values.itemsize}") if code else values).__dlpack__(**given)
    swap_dlpack_code(capsule, {_UNSIGNED: code} if code else {})
    return capsule


class _AsUnsigned:
    def __init__(self, producer: Any) -> None:
        self.producer = producer
        self.code = -1

    def __dlpack_device__(self) -> tuple[int, int]:
        return CPU

    def __dlpack__(self, **keywords: Any) -> Any:
        if self.producer.__dlpack_device__()[0] != CPU[0]:
            keywords["dl_device"] = CPU
        capsule = self.producer.__dlpack__(**keywords)
        self.code = swap_dlpack_code(capsule, dict.fromkeys(_CODES.values(), _UNSIGNED))
        return capsule


def from_dlpack(x: Any, /, *, device: str | None = None, copy: bool | None = None) -> Array:
    """Another library's array is copied, since the daemon cannot reach its memory."""
    if not isinstance(x, Array):
        if copy is False:
            raise BufferError("another library's array cannot become a jm.Array without a copy")
        x = np.from_dlpack(source := _AsUnsigned(x))
        for name, code in _CODES.items():
            x = x.view(checked(name)) if code == source.code else x
    return asarray(x, device=device, copy=copy)
