"""Python's operators and NumPy's protocols, for jm.Array."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from ._arithmetic import elementwise
from ._elementwise import RULES
from ._host import wrap
from ._operation import Operation, function_of
from ._programs import matmul
from ._storing import converted, store
from ._types import Array, is_lower_kind, result_type

Operator: TypeAlias = Callable[[Any, Any], "Array"]

_OPERANDS = (Array, np.ndarray, np.number, np.bool_, int, float, complex, list, tuple)

# NumPy's names for what Python's operators do.
_UFUNCS = {
    **{name: name for name in "add subtract multiply divide floor_divide remainder".split()},
    **{name: name for name in "bitwise_and bitwise_or bitwise_xor equal not_equal".split()},
    **{name: name for name in "less less_equal greater greater_equal".split()},
    **{"power": "pow", "left_shift": "bitwise_left_shift", "right_shift": "bitwise_right_shift"},
}
# These need no values, or write their first argument, and refuse it if it is not NumPy's.
_LEFT_ALONE = {
    "shape",
    "ndim",
    "size",
    "copyto",
    "put",
    "place",
    "putmask",
    "put_along_axis",
    "fill_diagonal",
}


class _Operator(Operation):
    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        other = arguments[1]
        if isinstance(other, _OPERANDS) or isinstance(other, np.generic) and other.dtype.kind in "Vf":
            return super().__call__(*arguments)
        return NotImplemented


def _operator(body: Operator) -> Operator:
    return function_of(_Operator(body, binds_numbers=True), body)


def operator(name: str) -> Operator:
    return _operator(lambda x, other: elementwise(name, RULES[name], (x, other)))


@cache
def _reflected(name: str) -> Operator:
    return _operator(lambda x, other: elementwise(name, RULES[name], (other, x)))


def operators(name: str) -> tuple[Operator, Operator, Operator]:
    """As in x + y, y + x and x += y."""
    in_place = _operator(lambda x, other: elementwise(name, RULES[name], (x, other), x))
    return operator(name), _reflected(name), in_place


def _multiply_in_place(x: Array, other: Any) -> Array:
    product = matmul(x, other)
    if product.shape != x.shape:
        raise ValueError(f"a product of shape {product.shape} cannot replace an array of shape {x.shape}")
    if is_lower_kind(x.dtype, result_type(x, wrap(other))):
        raise TypeError(
            f"the product is {product.dtype}, which cannot be stored in place in an array of {x.dtype}"
        )
    return store(x, product if product.dtype == x.dtype else converted(product, x.dtype))


PRODUCTS = (
    _operator(lambda x, other: matmul(x, other)),
    _operator(lambda x, other: matmul(other, x)),
    _operator(_multiply_in_place),
)


def array_ufunc(x: Array, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
    """NumPy's operators come here as ufuncs, and are jobs. NumPy does the rest, and may only read."""
    if method == "__call__" and not keywords:
        if ufunc is np.matmul:
            return matmul(*inputs)
        is_operator = ufunc.__name__ in _UFUNCS and isinstance(inputs[0], np.ndarray | np.generic)
        if is_operator and (x._block.device or x._block.slot >= 0):
            return _reflected(_UFUNCS[ufunc.__name__])(x, inputs[0])
    written = inputs[:1] if method == "at" else keywords.get("out", ())
    if any(isinstance(each, Array) for each in written):
        raise TypeError(
            f"numpy.{ufunc.__name__} cannot write a jm.Array; assign its result, as in x[...] = y"
        )
    if isinstance(keywords.get("where"), Array):
        keywords["where"] = np.asarray(keywords["where"])
    return getattr(ufunc, method)(
        *[np.asarray(each) if isinstance(each, Array) else each for each in inputs], **keywords
    )


def array_function(_: Array, function: Any, _types: Any, arguments: Any, keywords: Any) -> Any:
    """Functions such as numpy.sum would call the array's methods, and not give NumPy's results."""
    if arguments and isinstance(arguments[0], Array) and function.__name__ not in _LEFT_ALONE:
        arguments = (np.asarray(arguments[0]), *arguments[1:])
    if isinstance(keywords.get("a"), Array):
        keywords = {**keywords, "a": np.asarray(keywords["a"])}
    return np.empty(0).__array_function__(function, (np.ndarray,), arguments, keywords)
