"""Arrays that jobs use where they lie, in shared memory or on a device, and the calls that take them."""

from __future__ import annotations

import math
import operator
import os
import time
from collections.abc import Iterator, Sequence
from functools import cache
from multiprocessing import parent_process, resource_sharer
from multiprocessing.reduction import DupFd, ForkingPickler
from multiprocessing.util import Finalize
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from . import _job
from ._description import describe
from ._descriptor import standard_filled
from ._interrupted import check_usable
from ._library import APPLY, GEMM, PRECISIONS
from ._memory import HOST, Memory, allocate, device_of, memory_of, store_constant
from ._types import dtype_of, native, type_code


class Array:
    """Made by jm.array or jm.zeros. numpy.asarray gives a view of one on the host, and a copy of another."""

    __module__ = "jm"

    def __init__(self, view: NDArray[Any]) -> None:
        memory = memory_of(view)
        if memory is None:
            raise TypeError("make a jm.Array with jm.array or jm.zeros")
        self._view = view
        self._memory = memory

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._view.shape)

    @property
    def ndim(self) -> int:
        return self._view.ndim

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._view.dtype

    @property
    def device(self) -> str:
        """A name such as "cuda:0", or "host"."""
        return self._memory.location

    @property
    def T(self) -> Array:
        return Array(self._view.T)

    def share(self) -> Array:
        """Lets children of a later fork use the array. On a device, it becomes read-only."""
        self._memory.share()
        return self

    def __len__(self) -> int:
        return len(self._view)

    def __iter__(self) -> Iterator[Array]:
        return (self[index] for index in range(len(self)))

    def __bool__(self) -> bool:
        return bool(np.asarray(self))

    def __eq__(self, other: object) -> Any:
        return np.asarray(self) == other

    def __ne__(self, other: object) -> Any:
        return np.asarray(self) != other

    def __repr__(self) -> str:
        return f"jm.Array(shape={self.shape}, dtype={self.dtype}, device={self.device!r})"

    def __getitem__(self, index: Any) -> Array:
        parts = index if isinstance(index, tuple) else (index,)
        if not any(part is Ellipsis for part in parts):
            parts += (Ellipsis,)  # one element is then a view too
        view = self._view[parts]
        if memory_of(view) is not self._memory:
            raise IndexError("a jm.Array takes only integers and slices; index numpy.asarray(array) instead")
        return Array(view)

    def __setitem__(self, index: Any, values: ArrayLike) -> None:
        target, source = view_of(self[index]), view_of(values)
        if memory_of(source) is self._memory and np.may_share_memory(source, target):
            source = array(values, device=self.device)._view
        if device_of(source):
            _job.copy(target, source)
        elif device_of(target):
            _job.copy(target, source.astype(target.dtype, copy=False))
        else:
            target[...] = source

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False and dtype is not None and self.dtype != np.dtype(dtype):
            raise ValueError(f"an array of {self.dtype} cannot become {np.dtype(dtype)} without a copy")
        check_usable(self._view)
        if self.device == HOST:
            return self._view.astype(dtype or self.dtype, copy=bool(copy)).view()
        if copy is False:
            raise ValueError(f"an array on {self.device} cannot reach NumPy without a copy")
        values = np.empty(self.shape, self.dtype)
        _job.copy(values, self._view)
        return values.astype(dtype or self.dtype, copy=False)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        """ndarray @ Array is a job. NumPy does the rest on the values, and may only read them."""
        if ufunc is np.matmul and method == "__call__" and not keywords:
            return matmul(*inputs)
        written = inputs[:1] if method == "at" else keywords.get("out", ())
        if any(isinstance(x, Array) for x in (*written, keywords.get("where"))):
            return NotImplemented
        values = (np.asarray(x) if isinstance(x, Array) else x for x in inputs)
        return getattr(ufunc, method)(*values, **keywords)

    def __matmul__(self, other: ArrayLike) -> Any:
        return matmul(self, other)

    def __rmatmul__(self, other: ArrayLike) -> Any:
        return matmul(other, self)

    def __reduce__(self) -> tuple[Any, ...]:
        return array, (np.asarray(self), None, self.device)


def view_of(values: ArrayLike) -> NDArray[Any]:
    """For an array on a device this has the right shape and strides, but not the values."""
    if isinstance(values, np.ma.MaskedArray):
        raise TypeError("jm would ignore the mask of a masked array; pass array.filled(value)")
    view = values._view if isinstance(values, Array) else np.asarray(values)
    check_usable(view)
    return view


def zeros(shape: int | Sequence[int], dtype: DTypeLike = np.float64, device: str = HOST) -> Array:
    """A new array in shared memory ("host"), or on a device such as "auto" or "cuda:0"."""
    sizes = tuple(map(operator.index, np.atleast_1d(shape)))
    if min(sizes, default=0) < 0:
        raise ValueError(f"the shape {sizes} has a negative size")
    element = native(np.dtype(dtype))
    type_code(element)
    return Array(allocate(math.prod(sizes) * element.itemsize, device).view(sizes, element))


def array(values: ArrayLike, dtype: DTypeLike | None = None, device: str = HOST) -> Array:
    """A copy of `values` in shared memory ("host"), or on a device such as "auto" or "cuda:0"."""
    source = view_of(values)
    result = zeros(source.shape, source.dtype if dtype is None else dtype, device)
    result[...] = values if isinstance(values, Array) else source
    return result


def constant(values: ArrayLike, dtype: DTypeLike | None = None, device: str = "auto") -> Array:
    """A read-only copy of `values` on a device, which stores equal bytes from a user's processes once."""
    if device == HOST:
        raise ValueError('a constant lies on a device, such as "auto" or "cpu:0"')
    source = np.asarray(values) if isinstance(values, Array) else view_of(values)
    element = native(np.dtype(source.dtype if dtype is None else dtype))
    type_code(element)
    dense = np.asarray(source, element, order="C")
    return Array(store_constant(dense if dense.size else np.zeros(1), device).view(dense.shape, element))


def _sorted_values(
    values: dict[str, Any], factors: tuple[str, ...]
) -> tuple[_job.Views, dict[str, _job.Number]]:
    views: _job.Views = {}
    scalars: dict[str, _job.Number] = {}
    for name, value in values.items():
        if name in factors or isinstance(value, (np.ndarray, Array)):
            views[name] = view_of(value)
            continue
        number = value.item() if isinstance(value, np.generic) else value
        # The language has no scalar of type bool, so True goes as an array, unless it scales a product.
        is_truth = isinstance(number, bool) and name not in ("alpha", "beta")
        if isinstance(number, (int, float, complex)) and not is_truth:
            scalars[name] = number
        elif value is not None:
            views[name] = view_of(value)
    return views, scalars


def _converted(view: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    device = device_of(view)
    return array(Array(view), dtype, device)._view if device else view.astype(dtype)


def _call(
    kind: int,
    program: str | None,
    values: dict[str, Any],
    out: Any,
    dtype: Any,
    device: str | None,
    precision: int = 0,
) -> Any:
    views, scalars = _sorted_values(values, ("a", "b") if kind == GEMM else ())
    if out is None:
        dtype = None if dtype is None else np.dtype(dtype)
        description = describe(kind, program, views, scalars, (dtype, None))
        if description.new and not views:
            raise ValueError(f"no operand gives a shape to '{description.new[0]}'; pass an array for it")
    else:
        view = view_of(out)
        shape = view.shape or (1,)  # with no dimensions, libjm would choose its shape
        description = describe(kind, program, views, scalars, (view.dtype, shape))
        if (count := len(description.new)) != 1:
            raise ValueError(f"`out` is for a program with one new output; this one has {count}")
        values[description.new[0]], views[description.new[0]] = out, view
    location = _job.device_among(views)
    for name, code in description.types.items():
        if name not in views:
            shape, element = description.shapes[name], dtype_of(code) if dtype is None else dtype
            values[name] = zeros(shape, element, location) if location else np.empty(shape, element)
            views[name] = values[name]._view if location else values[name]
        elif name in description.written and not isinstance(values[name], (np.ndarray, Array)):
            raise TypeError(f"'{name}' is written, so it must be a NumPy array or a jm.Array")
        elif type_code(views[name].dtype) != code:
            views[name] = _converted(views[name], dtype_of(code))
    for name, sizes in description.matrices.items():
        views[name] = views[name].reshape(sizes)  # which only adds dimensions of size 1, so never copies
    job = _job.new_job(kind, program, scalars)
    job.precision = precision
    _job.run(job, views, description.read, description.written, device or location)
    results = tuple([values[name] for name in description.written])
    if len(results) > 1:
        return results
    is_number = kind == GEMM and description.new and out is None and not location and not results[0].shape
    return results[0][()] if is_number else results[0]


def matmul(
    a: ArrayLike,
    b: ArrayLike,
    *,
    apply: str | None = None,
    out: NDArray[Any] | Array | None = None,
    dtype: DTypeLike | None = None,
    precision: str = "full",
    device: str | None = None,
    **values: ArrayLike | None,
) -> Any:
    """Sets `acc` to a @ b, and returns what the program `apply` writes: by default, alpha*acc + beta*c.

    `values` are the program's arrays and scalars. Shapes and mixed types go as in numpy.matmul.
    A new result has `dtype`, or else the type that the program gives it: by default the factors' type, or the
    sum's for integers and 8-bit floats. It is a jm.Array if an operand lies on a device, and otherwise a
    NumPy array.
    """
    if precision not in PRECISIONS:
        raise ValueError(f"precision is one of {', '.join(PRECISIONS)}, not {precision!r}")
    return _call(GEMM, apply, {"a": a, "b": b, **values}, out, dtype, device, PRECISIONS.index(precision))


def apply(
    program: str,
    /,
    *,
    out: NDArray[Any] | Array | None = None,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    **values: ArrayLike | None,
) -> Any:
    """Runs `program`, and returns the array that it writes, or a tuple if it writes several.

    `values` are its arrays and scalars. A given array is written in place. Any other name whose last value
    goes unread is a new output, with `dtype` or its expression's type. It has the operands' broadcast shape,
    or its own value's if the program has a reduction or a `take`.
    """
    return _call(APPLY, program, values, out, dtype, device)


# multiprocessing sends an array by reference, where pickle alone sends its values.

_LINGER_SECONDS = 10


def _await_receivers() -> None:
    """A receiver fetches the descriptor from its sender, and a pool hangs if that one has retired."""
    deadline = time.monotonic() + _LINGER_SECONDS
    while vars(resource_sharer)["_resource_sharer"]._cache and time.monotonic() < deadline:
        time.sleep(0.001)
    resource_sharer.stop(_LINGER_SECONDS)  # lets the last transfer end


@cache
def _linger_at_exit(_pid: int) -> None:
    if parent_process():
        Finalize(None, _await_receivers, exitpriority=1)  # at 0, multiprocessing closes its listener


def _receive(descriptor: Any, size: int, location: str, *layout: Any) -> Array:
    with standard_filled():
        return Array(Memory(size, location, descriptor.detach()).view(*layout))


def _send(sent: Array) -> tuple[Any, ...]:
    _linger_at_exit(os.getpid())
    memory, view = sent._memory, view_of(sent)
    layout = (view.shape, view.dtype, memory.offset_of(view), view.strides)
    with standard_filled():
        return _receive, (DupFd(memory.share()), memory.size, memory.location, *layout)


ForkingPickler.register(Array, _send)
