"""Putting values in arrays, and getting them out."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _core
from ._errors import BadArgument
from ._host import numpy_view, plain, wrap
from ._layout import is_same_view
from ._operation import operation, operation_on_numbers
from ._recorder import check_not_recording, compute, record
from ._types import Array, DType, Operand, kind_of, name_of


def wrapped(term: str, dtype: DType) -> str:
    """An integer's low bits. A store would saturate, where NumPy wraps."""
    mask = (1 << 8 * dtype.itemsize) - 1
    half = mask // 2 + 1
    return f"({term}) & {mask}" if dtype.kind == "u" else f"(({term}) + {half} & {mask}) - {half}"


def conversion(source: DType, target: DType) -> str:
    """An expression of x whose store does what NumPy's astype does."""
    if kind_of(source) == "c" and kind_of(target) not in "cb":
        raise TypeError(f"converting {source} to {target} would drop the imaginary part; take real(x) first")
    if kind_of(target) == "b":
        return "x != 0"
    if kind_of(target) in "fc" or np.can_cast(source, target):
        return f"{name_of(target)}(x)"
    if kind_of(source) == "f":
        return "trunc(x)"
    if source.kind == "u" and source.itemsize == 8:
        signed = "(x >> 63 ? ~s64(~x) : s64(x))"
        return signed if target.itemsize == 8 else wrapped(signed, target)
    return "x < 0 ? ~u64(~s64(x)) : u64(x)" if target.itemsize == 8 else wrapped("s64(x)", target)


@operation
def converted(x: Array, dtype: DType) -> Array:
    """A dense copy."""
    return compute("y = x" if x.dtype == dtype else f"y = {conversion(x.dtype, dtype)}", dtype, x=x)


@operation_on_numbers
def store(y: Any, x: Any) -> Array:
    """Rounds and saturates, as a program's store does."""
    return record("y = x", {}, y=y, x=x)[0]


def values_of(x: Array) -> NDArray[Any]:
    """A view of an array on the host, and a copy of another."""
    check_not_recording()
    if x._block.device or x._block.slot >= 0:
        values = np.empty(x.shape, x.dtype)
        store(values, x)
        return values
    return numpy_view(x)


def assign(target: Array, values: Operand) -> None:
    """Values are converted as by astype, unless they come from a device."""
    if not target._is_writeable:
        raise BadArgument("the array is read-only")
    is_recording, device = bool(_core.recorder()), target._block.device
    if isinstance(values, int | float | complex | np.generic):
        if device or is_recording:
            number = np.asarray(values).astype(target.dtype).item()
            store(target, int(number) if isinstance(number, bool) else number)
            return
    elif isinstance(values, Array) and is_same_view(target, values):  # as after x[i] += 1
        return
    source = values if isinstance(values, Array) else plain(values)
    if source.ndim > target.ndim and set(source.shape[: source.ndim - target.ndim]) == {1}:
        source = source.reshape(source.shape[source.ndim - target.ndim :])
    if isinstance(source, Array) and source._block.device:
        is_apart = device and device.name != source.device and not is_recording
        store(target, values_of(source) if is_apart else source)
    elif is_recording:
        store(target, wrap(source) if source.dtype == target.dtype else converted(wrap(source), target.dtype))
    elif device:
        store(target, np.asarray(source).astype(target.dtype, copy=False))
    else:
        numpy_view(target)[...] = np.asarray(source)
