"""Element types: NumPy's names for jm's, and the types of results."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from ._library import TYPES

# By name, so that ml_dtypes is needed only by those who use its types.
_NAMES = {
    **{f"float{bits}": f"f{bits}" for bits in (16, 32, 64)},
    **{f"int{bits}": f"s{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"u{bits}" for bits in (8, 16, 32, 64)},
    "complex64": "c64",
    "complex128": "c128",
    "bfloat16": "bf16",
    "float8_e4m3fn": "e4m3",
    "float8_e5m2": "e5m2",
    "bool": "bool",
}


@cache
def type_code(dtype: np.dtype[Any]) -> int:
    if dtype.name not in _NAMES:
        raise TypeError(f"jm has no element type for {dtype}; it takes {', '.join(_NAMES)}")
    return TYPES.index(_NAMES[dtype.name])


def sum_may_wrap(a: np.dtype[Any], b: np.dtype[Any], terms: int) -> bool:
    """Whether so many products of these 8-bit integers can overflow an int32."""
    return terms * (255 if a.kind == "u" else 128) * (255 if b.kind == "u" else 128) >= 2**31


@cache
def product_types(a: np.dtype[Any], b: np.dtype[Any]) -> tuple[np.dtype[Any], np.dtype[Any], np.dtype[Any]]:
    """The types to which a and b must first be converted, and the result's. A product of masks counts."""
    a, b = (np.dtype(np.uint8) if factor == np.bool_ else factor.newbyteorder("=") for factor in (a, b))
    names = {TYPES[type_code(a)], TYPES[type_code(b)]}
    if names <= {"s8", "u8"}:
        return a, b, np.dtype(np.int32)
    if names <= {"e4m3", "e5m2"}:
        return a, b, np.dtype(np.float32)
    common = a if len(names) == 1 else np.matmul.resolve_dtypes((a, b, None))[2]
    return common, common, np.dtype(f"{common.kind}8") if common.kind in "iu" else common
