"""jm.matmul and jm.apply: from Python's arguments to a job's operands, and back to results."""

from __future__ import annotations

from collections.abc import Set
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from . import _job
from ._array import Array, array, view_of, zeros
from ._library import APPLY, GEMM
from ._memory import device_of
from ._program import masks_in, names_in, widest_kind
from ._types import product_types, sum_may_wrap


class _Arguments:
    """A call's named values, sorted into arrays and scalars, and the results that it will return."""

    def __init__(self, values: dict[str, Any]) -> None:
        self.given = values
        self.views: _job.Views = {}
        self.scalars: dict[str, _job.Number] = {}
        self.written: tuple[str, ...] = ()
        for name, value in values.items():
            number = value.item() if isinstance(value, np.generic) else value
            # The language has no scalar of type bool, so True goes as an array, unless it scales a product.
            is_truth = isinstance(number, bool) and name not in ("alpha", "beta")
            if isinstance(number, (int, float, complex)) and not is_truth:
                self.scalars[name] = number
            elif value is not None:
                self.views[name] = view_of(value)

    def bind_outputs(self, program: str, out: Any, always: str | None = None) -> list[str]:
        """Returns the outputs that still need an array. Other unbound targets are temporaries."""
        names = names_in(program)
        unbound = [name for name in names.written if self.given.get(name) is None]
        new = [name for name in unbound if name in names.final or name == always]
        self.written = tuple(name for name in names.written if name in new or name in self.views)
        if out is not None:
            if len(new) != 1:
                raise ValueError(f"`out` is for a program with one new output; this one has {len(new)}")
            self.bind(new.pop(), out)
        for name in self.written:
            if name in new and name in names.read:
                raise ValueError(f"'{name}' is read before it is assigned; pass an array for it")
            if name not in new and not isinstance(self.given[name], (np.ndarray, Array)):
                raise TypeError(f"'{name}' is written, so it must be a NumPy array or a jm.Array")
        return new

    def bind(self, name: str, values: ArrayLike) -> None:
        self.given[name] = values
        self.views[name] = view_of(values)

    def masks(self, program: str) -> frozenset[str]:
        arrays = frozenset(self.views)
        return masks_in(program, arrays, frozenset(name for name in arrays if self.views[name].dtype == bool))

    def create(self, names: list[str], shape: tuple[int, ...], dtype: DTypeLike, masks: Set[str]) -> None:
        device = _job.device_among(self.views)
        for name in names:
            element = np.bool_ if name in masks else dtype
            self.bind(name, zeros(shape, element, device) if device else np.empty(shape, element))

    def results(self) -> Any:
        results = tuple(self.given[name] for name in self.written)
        return results[0] if len(results) == 1 else results


def _converted(view: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    if view.dtype.newbyteorder("=") == dtype:
        return view
    device = device_of(view)
    return view_of(array(Array(view), dtype, device)) if device else view.astype(dtype)


def _product_shape(a: NDArray[Any], b: NDArray[Any]) -> tuple[int, ...]:
    if a.ndim == 0 or b.ndim == 0:
        raise ValueError("a and b each need at least one dimension")
    columns = b.shape[-1:] if b.ndim > 1 else ()
    return (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), *a.shape[-2:-1], *columns)


def _as_matrices(views: _job.Views, rank: int) -> _job.Views:
    """Gives every operand the row or column that a 1-D factor leaves out of the result."""
    lacks_rows, lacks_columns = views["a"].ndim == 1, views["b"].ndim == 1
    matrices = {}
    for name, view in views.items():
        if name not in ("a", "b") and (lacks_rows or lacks_columns):
            view = view[(None,) * (rank - view.ndim) + (...,)]
        if lacks_columns and name != "a":
            view = view[..., None]
        if lacks_rows and name != "b":
            view = view[..., None, :]
        matrices[name] = view
    return matrices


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
    A new result has the factors' type, or the sum's for integers and 8-bit floats, unless `dtype` is given.
    It is a jm.Array if an operand lies on a device, and otherwise a NumPy array.
    """
    arguments = _Arguments(values)
    left, right = view_of(a), view_of(b)
    left_type, right_type, result_type = product_types(left.dtype, right.dtype)
    shape = _product_shape(left, right)
    if result_type == np.int32 and sum_may_wrap(left_type, right_type, left.shape[-1]):
        result_type = np.dtype(np.int64)
    arguments.views.update(a=_converted(left, left_type), b=_converted(right, right_type))
    arguments.given.update(a=a, b=b)
    new = arguments.bind_outputs("d = acc" if apply is None else apply, out, always="d")
    masks = arguments.masks(apply) if apply and dtype is None else frozenset()
    arguments.create(new, shape, result_type if dtype is None else dtype, masks)
    _job.run(GEMM, apply, _as_matrices(arguments.views, len(shape)), arguments.scalars, device, precision)
    results = arguments.results()
    return results[()] if new and isinstance(results, np.ndarray) and not shape else results


def apply(
    program: str,
    /,
    *,
    out: NDArray[Any] | Array | None = None,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    **values: ArrayLike | None,
) -> Any:
    """Runs `program` on every element, and returns the array that it writes, or a tuple if it writes several.

    `values` are its arrays and scalars. A given array is written in place. Any other name whose last value
    goes unread is a new output, with the operands' broadcast shape, and `dtype` or their promoted type.
    Without `dtype`, a truth value gives bool.
    """
    arguments = _Arguments(values)
    new = arguments.bind_outputs(program, out)
    if new:
        views = arguments.views.values()
        if not views:
            raise ValueError(f"no operand gives a shape to '{new[0]}'; pass an array for it")
        masks = arguments.masks(program) if dtype is None else frozenset()
        if dtype is None:
            kinds = [*map(type, arguments.scalars.values()), widest_kind(program, values.keys())]
            dtype = _promoted([view.dtype for view in views], kinds)
        arguments.create(new, np.broadcast_shapes(*(view.shape for view in views)), dtype, masks)
    _job.run(APPLY, program, arguments.views, arguments.scalars, device)
    return arguments.results()


def _promoted(dtypes: list[np.dtype[Any]], kinds: list[type[complex]]) -> np.dtype[Any]:
    """A scalar counts by its kind alone, as in NumPy 2."""
    dtype = np.result_type(*dtypes)
    if any(issubclass(kind, complex) for kind in kinds):
        return np.result_type(dtype, np.complex128 if dtype.kind in "biu" else np.complex64)
    if dtype.kind in "biu" and any(issubclass(kind, float) for kind in kinds):
        return np.dtype(np.float64)
    return np.dtype(np.int64) if dtype == np.bool_ else dtype
