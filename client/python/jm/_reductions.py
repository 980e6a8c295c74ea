"""Reductions along any axes, as programs over rows or columns."""

from __future__ import annotations

import builtins
import math
import operator
from collections.abc import Callable
from typing import Any

from numpy.typing import DTypeLike

from ._arithmetic import as_quotient, as_real
from ._host import wrap
from ._layout import Sizes, axes_of, axis_of, moved, permuted, with_shape
from ._operation import operation
from ._recorder import compute, record, recorder
from ._shapes import reshape
from ._storing import converted
from ._types import BOOL, S64, U64, Array, DType, Operand, checked, kind_of, name_of

_MOST_TOP = 4096


def _reduce(
    x: Array, axis: Sizes | None, keepdims: bool, program: str, dtype: DType, **scalars: Any
) -> Array:
    """`program` has {0} where row or col goes. Unless it finds positions, the order of the axes is free."""
    axes = sorted(axes_of(axis, x.ndim))
    kept = [index for index in range(x.ndim) if index not in axes]
    shape = [1 if index in axes else size for index, size in enumerate(x.shape) if keepdims or index in kept]
    if "arg" not in program:
        axes.sort(key=lambda index: -abs(x._strides[index]))
    count = math.prod([x.shape[index] for index in axes])
    rows = reshape(permuted(x, kept + axes), (*([x.shape[index] for index in kept] or [1]), count))
    is_along_columns = rows.shape[-2] > 1 and abs(rows._strides[-2]) < abs(rows._strides[-1])
    program, rows = (program.format("col"), rows.mT) if is_along_columns else (program.format("row"), rows)
    return with_shape(compute(program, dtype, x=rows, **scalars), tuple(shape))


def _extreme(name: str, x: Operand, axis: Sizes | None, keepdims: bool) -> Array:
    x = wrap(x)
    if kind_of(x.dtype) == "c":
        raise TypeError(f"{name} is not defined for {x.dtype}")
    if 0 in [x.shape[index] for index in axes_of(axis, x.ndim)]:
        raise ValueError(f"there is no {name} of no values")
    return _reduce(x, axis, keepdims, f"y = {{0}}_{name}(x)", S64 if "arg" in name else x.dtype)


@operation
def sum(
    x: Operand, /, axis: Sizes | None = None, *, dtype: DTypeLike | None = None, keepdims: bool = False
) -> Array:
    """Floats are summed in float32 or wider, and integers in 64 bits."""
    x = wrap(x)
    wanted = None if dtype is None else checked(dtype)
    if wanted is not None and kind_of(wanted) in "fc":
        return _reduce(x, axis, keepdims, f"y = {{0}}_sum({name_of(wanted)}(x))", wanted)
    x = x if wanted is None or wanted == x.dtype else converted(x, wanted)
    natural = {"b": S64, "i": S64, "u": U64}.get(kind_of(x.dtype), x.dtype)
    total = _reduce(x, axis, keepdims, "y = {0}_sum(x)", natural)
    return total if wanted is None or wanted == natural else converted(total, wanted)


@operation
def mean(
    x: Operand, /, axis: Sizes | None = None, *, dtype: DTypeLike | None = None, keepdims: bool = False
) -> Array:
    x = wrap(x)
    result = as_quotient(x.dtype) if dtype is None else checked(dtype)
    term = "x" if result == x.dtype else f"{name_of(result)}(x)"
    return _reduce(x, axis, keepdims, f"y = {{0}}_mean({term})", result)


def _measure_of_spread(name: str, outer: str) -> Callable[..., Array]:
    def spread(
        x: Operand,
        /,
        axis: Sizes | None = None,
        *,
        correction: float = 0,
        ddof: float = 0,
        keepdims: bool = False,
    ) -> Array:
        x = wrap(x)
        count = math.prod([x.shape[index] for index in axes_of(axis, x.ndim)])
        term = "x" if kind_of(x.dtype) in "fc" else "f64(x)"
        program = f"c = {term} - {{0}}_mean({term}); y = {outer}({{0}}_sum(norm(c)) / n)"
        divisor = float(builtins.max(count - (correction or ddof), 0))
        return _reduce(x, axis, keepdims, program, as_real(as_quotient(x.dtype)), n=divisor)

    spread.__name__ = spread.__qualname__ = name
    return operation(spread)


var, std = _measure_of_spread("var", ""), _measure_of_spread("std", "sqrt")


@operation
def max(x: Operand, /, axis: Sizes | None = None, *, keepdims: bool = False) -> Array:
    return _extreme("max", x, axis, keepdims)


@operation
def min(x: Operand, /, axis: Sizes | None = None, *, keepdims: bool = False) -> Array:
    return _extreme("min", x, axis, keepdims)


@operation
def argmax(x: Operand, /, axis: int | None = None, *, keepdims: bool = False) -> Array:
    return _extreme("argmax", x, None if axis is None else operator.index(axis), keepdims)


@operation
def argmin(x: Operand, /, axis: int | None = None, *, keepdims: bool = False) -> Array:
    return _extreme("argmin", x, None if axis is None else operator.index(axis), keepdims)


@operation
def any(x: Operand, /, axis: Sizes | None = None, *, keepdims: bool = False) -> Array:
    return _reduce(wrap(x), axis, keepdims, "y = {0}_sum(x != 0) > 0", BOOL)


@operation
def all(x: Operand, /, axis: Sizes | None = None, *, keepdims: bool = False) -> Array:
    return _reduce(wrap(x), axis, keepdims, "y = {0}_sum(x == 0) == 0", BOOL)


@operation
def topk(x: Operand, /, k: int, axis: int = -1) -> tuple[Array, Array]:
    """The k greatest values, greatest first, and their indices. Of equal values the lowest index wins."""
    x, k = wrap(x), operator.index(k)
    rows = moved(x, axis := axis_of(axis, x.ndim), -1)
    if not 0 <= k <= builtins.min(rows.shape[-1], _MOST_TOP):
        raise ValueError(
            f"k is {k}; it must be from 0 to the axis's {rows.shape[-1]}, and at most {_MOST_TOP}"
        )
    if k:
        values, indices = record(
            f"y = row_top(x, {k}); i = row_argtop(x, {k})", {"y": x.dtype, "i": S64}, x=rows
        )
    else:
        values, indices = (recorder().new((*rows.shape[:-1], 0), dtype) for dtype in (x.dtype, S64))
    return moved(values, -1, axis), moved(indices, -1, axis)
