"""Element types: NumPy's for jm's, and how they promote."""

from __future__ import annotations

from functools import cache, reduce
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ._imports import late

if TYPE_CHECKING:
    from . import Array as Array
else:
    from ._core import View as Array

DType: TypeAlias = "np.dtype[Any]"
Shape: TypeAlias = tuple[int, ...]
Number: TypeAlias = int | float | complex
Operand: TypeAlias = "Array | ArrayLike"

# In the order of jm_type. NumPy has no c32.
NUMPY_NAMES = {
    "none": "",
    **{f"f{bits}": f"float{bits}" for bits in (64, 32, 16)},
    **{"bf16": "bfloat16", "e4m3": "float8_e4m3fn", "e5m2": "float8_e5m2"},
    **{f"{u or 's'}{bits}": f"{u}int{bits}" for bits in (8, 16, 32, 64) for u in ("", "u")},
    **{"c32": "", "c64": "complex64", "c128": "complex128", "bool": "bool"},
}
_OURS, _NUMPYS = list(NUMPY_NAMES), list(NUMPY_NAMES.values())
_FROM_ML_DTYPES = ("bf16", "e4m3", "e5m2")
BOOL, U8, S8, S64, U64, F16, F32, F64, C64 = map(np.dtype, "? u1 i1 i8 u8 f2 f4 f8 c8".split())


@cache
def code_of(dtype: DType) -> int:
    if dtype.name not in _NUMPYS:
        raise TypeError(f"jm has no element type for {dtype}; it takes {', '.join(filter(None, _NUMPYS))}")
    return _NUMPYS.index(dtype.name)


@cache
def dtype_of(code: int) -> DType:
    if _OURS[code] in _FROM_ML_DTYPES:
        late("ml_dtypes")
    return np.dtype(_NUMPYS[code] or C64)


def checked(dtype: Any) -> DType:
    """The dtype that jm uses for anything that names one."""
    if isinstance(dtype, str) and dtype and dtype in _NUMPYS:
        return dtype_of(_NUMPYS.index(dtype))
    return dtype_of(code_of(np.dtype(dtype)))


def name_of(dtype: DType) -> str:
    """As in a program's cast."""
    return _OURS[code_of(dtype)]


@cache
def kind_of(dtype: DType) -> str:
    """b, u, i, f or c."""
    return "f" if name_of(dtype) in _FROM_ML_DTYPES else dtype.kind


def is_lower_kind(dtype: DType, other: DType) -> bool:
    return "buifc".index(kind_of(dtype)) < "buifc".index(kind_of(other))


@cache
def promote(one: DType, other: DType) -> DType:
    """As numpy.promote_types, where ml_dtypes' floats hold as many integers as float16 does."""
    one, other = sorted((one, other), key=lambda dtype: name_of(dtype) not in _FROM_ML_DTYPES)
    if one == other or name_of(one) not in _FROM_ML_DTYPES:
        return np.promote_types(one, other)
    if kind_of(other) == "f" and other.itemsize <= 2:
        return other if one.itemsize < other.itemsize else one if other.itemsize < one.itemsize else F32
    promoted = np.promote_types(F16, other)
    return one if promoted == F16 else promoted


def result_type(*values: Any) -> DType:
    """The type in which NumPy 2 combines these arrays, types and numbers. Python's numbers count by kind."""
    weak = [x for x in values if isinstance(x, int | float | complex) and not isinstance(x, np.generic)]
    strong = [x for x in values if not any(x is number for number in weak)]
    dtypes = [checked(x.dtype if isinstance(x, Array | np.ndarray | np.generic) else x) for x in strong]
    dtype = reduce(promote, dtypes, BOOL)
    for number in weak:
        kind = kind_of(dtype)
        if isinstance(number, complex):
            dtype = promote(dtype, C64 if kind in "fc" else np.dtype(complex))
        elif isinstance(number, float):
            dtype = dtype if kind in "fc" else F64
        elif kind == "b" and not isinstance(number, bool):
            dtype = S64
    return dtype
