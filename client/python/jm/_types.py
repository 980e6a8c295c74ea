"""Element types: NumPy's for jm's, and back."""

from __future__ import annotations

import importlib
from functools import cache
from typing import Any

import numpy as np

from ._library import NUMPY_NAMES

_NAMES = list(NUMPY_NAMES.values())


@cache
def type_code(dtype: np.dtype[Any]) -> int:
    if dtype.name not in _NAMES:
        raise TypeError(f"jm has no element type for {dtype}; it takes {', '.join(filter(None, _NAMES))}")
    return _NAMES.index(dtype.name)


@cache
def dtype_of(code: int) -> np.dtype[Any]:
    name = _NAMES[code] or "complex64"  # NumPy has no c32
    if name not in np.sctypeDict:
        importlib.import_module("ml_dtypes")
    return np.dtype(name)


def native(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Keeps the very object where it can, since hashing a new dtype is slow."""
    return dtype if dtype.isnative else dtype.newbyteorder("=")
