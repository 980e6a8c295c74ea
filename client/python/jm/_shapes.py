"""Views, and arrays joined from others."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numpy.typing import DTypeLike

from ._core import view
from ._creation import array, asarray
from ._host import wrap
from ._layout import Sizes, axes_of, axis_of, completed, integers, permuted, reshaped, shape_of, with_shape
from ._operation import operation
from ._recorder import recorder
from ._storing import converted, store
from ._types import Array, Operand, checked, result_type


def astype(x: Operand, dtype: DTypeLike, /, *, copy: bool = True, device: str | None = None) -> Array:
    """Converts as NumPy does: integers wrap, and reals are truncated."""
    x, element = wrap(x), checked(dtype)
    if copy or x.dtype != element:
        x = converted(x, element) if x._block.device else array(x, element)
    return x if device is None else asarray(x, device=device)


def reshape(x: Operand, /, shape: Sizes, *, copy: bool | None = None) -> Array:
    x = wrap(x)
    sizes = completed(integers(shape), x.size)
    if not copy and (result := reshaped(x, sizes)) is not None:
        return result
    if copy is False:
        raise ValueError(f"this array cannot have the shape {sizes} without a copy")
    return with_shape(x.copy(), sizes)


def permute_dims(x: Operand, /, axes: Sequence[int]) -> Array:
    x = wrap(x)
    if len(axes) != x.ndim:
        raise ValueError(f"the axes {tuple(axes)} do not match an array of {x.ndim} dimensions")
    return permuted(x, axes_of(axes, x.ndim))


def matrix_transpose(x: Operand, /) -> Array:
    x = wrap(x)
    if (rank := x.ndim) < 2:
        raise ValueError(f"an array of {rank} dimensions has no rows and columns to exchange")
    return permuted(x, (*range(rank - 2), rank - 1, rank - 2))


def moveaxis(x: Operand, source: Sizes, destination: Sizes, /) -> Array:
    x = wrap(x)
    sources = axes_of(source, x.ndim)
    axes = [axis for axis in range(x.ndim) if axis not in sources]
    for place, axis in sorted(zip(axes_of(destination, x.ndim), sources, strict=True)):
        axes.insert(place, axis)
    return permuted(x, axes)


def expand_dims(x: Operand, /, axis: Sizes = 0) -> Array:
    x = wrap(x)
    shape = list(x.shape)
    for place in sorted(axes_of(axis, x.ndim + len(integers(axis)))):
        shape.insert(place, 1)
    return with_shape(x, tuple(shape))


def squeeze(x: Operand, /, axis: Sizes | None = None) -> Array:
    x = wrap(x)
    axes = [index for index in axes_of(axis, x.ndim) if axis is not None or x.shape[index] == 1]
    if any(x.shape[index] != 1 for index in axes):
        raise ValueError(f"cannot squeeze axis {axis} of an array of shape {x.shape}")
    return permuted(x, [index for index in range(x.ndim) if index not in axes])


def flip(x: Operand, /, axis: Sizes | None = None) -> Array:
    x = wrap(x)
    axes = axes_of(axis, x.ndim)
    return x[(*[slice(None, None, -1 if index in axes else 1) for index in range(x.ndim)], ...)]


def broadcast_to(x: Operand, /, shape: Sizes) -> Array:
    """The view is read-only."""
    x, sizes = wrap(x), shape_of(shape)
    added = len(sizes) - x.ndim
    if added < 0 or any(old not in (1, new) for old, new in zip(x.shape, sizes[added:], strict=True)):
        raise ValueError(f"cannot broadcast an array of shape {x.shape} to {sizes}")
    strides = [0 if size == 1 else stride for size, stride in zip(x.shape, x._strides, strict=True)]
    return view(x._block, x._type, sizes, (0,) * added + tuple(strides), x._offset, False)


@operation
def _joined(axis: int, *given: Any) -> Array:
    parts = [wrap(part) for part in given]
    axis = axis_of(axis, parts[0].ndim)
    if len({(part.ndim, part.shape[:axis], part.shape[axis + 1 :]) for part in parts}) > 1:
        raise ValueError(f"the shapes {[part.shape for part in parts]} may differ only along axis {axis}")
    shape = list(parts[0].shape)
    shape[axis] = sum([part.shape[axis] for part in parts])
    whole, start = recorder().new(tuple(shape), result_type(*parts)), 0
    for part in parts:
        store(whole._with(part.shape, whole._strides, start * whole._strides[axis]), part)
        start += part.shape[axis]
    return whole


_MOST_JOINED = 256  # at once


def concat(arrays: Sequence[Operand], /, axis: int | None = 0) -> Array:
    if not (parts := [reshape(x, -1) if axis is None else x for x in arrays]):
        raise ValueError("there are no arrays to join")
    while len(parts) > _MOST_JOINED:
        groups = range(0, len(parts), _MOST_JOINED)
        parts = [_joined(axis or 0, *parts[start : start + _MOST_JOINED]) for start in groups]
    return _joined(axis or 0, *parts)


def stack(arrays: Sequence[Operand], /, axis: int = 0) -> Array:
    return concat([expand_dims(x, axis) for x in arrays], axis)
