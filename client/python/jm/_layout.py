"""Arithmetic on shapes and strides. Nothing here reads a value or runs a job."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any, SupportsIndex, TypeAlias

import numpy as np

from ._types import Array, Shape

Sizes: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
AxisError = getattr(np, "exceptions", np).AxisError


def integers(given: Any) -> Shape:
    is_many = isinstance(given, Iterable) and getattr(given, "ndim", None) != 0
    return tuple(map(operator.index, given)) if is_many else (operator.index(given),)


def shape_of(given: Sizes) -> Shape:
    shape = integers(given)
    if min(shape, default=0) < 0:
        raise ValueError(f"the shape {shape} has a negative size")
    return shape


def axis_of(axis: SupportsIndex, rank: int) -> int:
    if not -rank <= (number := operator.index(axis)) < rank:
        raise AxisError(number, rank)
    return number % rank


def axes_of(given: Sizes | None, rank: int) -> Shape:
    axes = tuple(range(rank)) if given is None else tuple([axis_of(axis, rank) for axis in integers(given)])
    if len(set(axes)) < len(axes):
        raise ValueError(f"an axis is repeated in {given}")
    return axes


def extent(x: Array) -> tuple[int, int]:
    """The bytes of its block that it touches: the first, and the one after the last."""
    low = high = 0
    for size, stride in zip(x.shape, x._strides, strict=True):
        if not size:
            return x._offset, x._offset
        if stride < 0:
            low += (size - 1) * stride
        else:
            high += (size - 1) * stride
    itemsize = x.dtype.itemsize
    return x._offset + low * itemsize, x._offset + (high + 1) * itemsize


def is_same_view(one: Array, other: Array) -> bool:
    is_same_start = one._block is other._block and one._offset == other._offset and one._type == other._type
    return is_same_start and one.shape == other.shape and one._strides == other._strides


def may_overlap(one: Array, other: Array) -> bool:
    if one._block is not other._block:
        return False
    (low, high), (other_low, other_high) = extent(one), extent(other)
    return max(low, other_low) < min(high, other_high)


def permuted(x: Array, axes: Sequence[int]) -> Array:
    shape, strides = x.shape, x._strides
    return x._with(tuple([shape[axis] for axis in axes]), tuple([strides[axis] for axis in axes]))


def moved(x: Array, source: int, destination: int) -> Array:
    axes = list(range(x.ndim))
    axes.insert(destination % x.ndim, axes.pop(source))
    return permuted(x, axes)


def reshaped(x: Array, shape: Shape) -> Array | None:
    """None if that takes a copy. The sizes have the same product."""
    if 0 in shape:
        return x._with(shape, None)
    old = [(size, stride) for size, stride in zip(x.shape, x._strides, strict=True) if size != 1]
    strides, left, step = [], 1, 1  # what is left of the run of evenly spaced elements, and its next stride
    for size in reversed(shape):
        if left == 1 and size != 1:
            left, step = old.pop()
        while left % size:
            outer, stride = old.pop()
            if stride != left * step:
                return None
            left *= outer
        strides.append(step)
        left, step = left // size, step * size
    return x._with(shape, tuple(strides[::-1]))


def with_shape(x: Array, shape: Shape) -> Array:
    """For a reshape that never copies: of a dense array, or one that only splits or adds axes."""
    result = reshaped(x, shape)
    assert result is not None
    return result


def completed(shape: Shape, size: int) -> Shape:
    """Fills in a size of -1."""
    known = math.prod(extent for extent in shape if extent != -1)
    whole = tuple([size // known if extent == -1 and known else extent for extent in shape])
    if shape.count(-1) > 1 or min(whole, default=0) < 0 or math.prod(whole) != size:
        raise ValueError(f"cannot reshape an array of {size} elements to {shape}")
    return whole
