"""How an element-wise function becomes a program that gives NumPy 2's types and values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ._host import wrap
from ._recorder import compute, record
from ._storing import converted, store, wrapped
from ._types import (
    BOOL,
    F16,
    F32,
    F64,
    S8,
    Array,
    DType,
    is_lower_kind,
    kind_of,
    name_of,
    promote,
    result_type,
)

_BITS_IN_A_JOB = 8


class Rule(NamedTuple):
    """`programs` has an expression, perhaps after statements, for each set of kinds. {0} is an argument."""

    programs: dict[str, str | Callable[[DType, list[str], dict[str, Any]], str]]
    works_in: Callable[[DType], DType] = lambda dtype: dtype
    gives: Callable[[DType], DType] = lambda dtype: dtype
    may_wrap: bool = False
    compares: bool = False


def as_float(dtype: DType) -> DType:
    return dtype if kind_of(dtype) in "fc" else promote(dtype, F16)


def as_quotient(dtype: DType) -> DType:
    return dtype if kind_of(dtype) in "fc" else F64


def as_number(dtype: DType) -> DType:
    return S8 if dtype == BOOL else dtype


def as_real(dtype: DType) -> DType:
    return np.dtype(dtype.char.lower()) if kind_of(dtype) == "c" else dtype


def as_truth(_: DType) -> DType:
    return BOOL


def integer_power(dtype: DType, terms: list[str], operands: dict[str, Any]) -> str:
    """By squaring. A negative power in an array gives the true one, truncated.

    A GPU would wait for its compiler to run a long program, so earlier jobs take the lower bits.
    """
    if isinstance(exponent := operands["x1"], Array):
        bits = 8 * exponent.dtype.itemsize - (exponent.dtype.kind == "i")
    elif exponent < 0:
        raise ValueError("integers to negative integer powers are not allowed")
    else:
        bits = int(exponent).bit_length()
    wide = dtype if dtype.itemsize >= 4 else np.dtype(np.int32)
    base, cast = operands["x0"], name_of(wide)
    text = f"b = {cast}({terms[0]}); e = {terms[1]}; r = e & 1 ? b : {cast}(1); "
    for bit in range(1, bits):
        if bit % _BITS_IN_A_JOB == 0:
            square, product = record(f"{text}y = b; z = r", {"y": wide, "z": wide}, **operands)
            text = f"b = square; e = {terms[1]}; r = product; "
            operands.clear()
            operands.update(x1=exponent, square=square, product=product)
        text += f"b *= b; r = e >> {bit} & 1 ? r * b : r; "
    if dtype.kind == "u":
        return text + "r"
    operands["x0"] = base
    return text + "e < 0 && {0} != 1 && {0} != -1 ? 0 : r"


def operands_of(given: tuple[Any, ...]) -> list[Any]:
    """Arrays and numbers, with at least one array."""
    values = [x if isinstance(x, int | float | complex | np.generic) else wrap(x) for x in given]
    return values if any(isinstance(x, Array) for x in values) else [wrap(x) for x in values]


def terms_of(values: list[Any], dtype: DType | None) -> tuple[list[str], dict[str, Any]]:
    """How a program names each value as `dtype`, and its operands. With None, integers stay as they are."""
    terms, operands = [], {}
    for index, value in enumerate(values):
        name, cast = f"x{index}", "" if dtype is None else name_of(dtype)
        value = value.item() if isinstance(value, np.generic) else value
        if isinstance(value, Array):
            cast = "" if dtype is None or value.dtype == dtype else cast
        elif isinstance(value, int):
            if (
                dtype is not None
                and dtype.kind in "iu"
                and not np.iinfo(dtype).min <= value <= np.iinfo(dtype).max
            ):
                raise OverflowError(f"the integer {value} is out of bounds for {dtype}")
            if isinstance(value, bool):
                value = int(value)
            elif not -(1 << 63) <= value < 1 << 64:
                value = float(value) * (2 if dtype is None else 1)  # clear of every 64-bit integer
        elif dtype in (F32, F64):
            cast = ""
        terms.append(f"{cast}({name})" if cast else name)
        operands[name] = value
    return terms, operands


def elementwise(name: str, rule: Rule, given: tuple[Any, ...], out: Array | None = None) -> Array:
    values = operands_of(given)
    dtype = rule.works_in(result_type(*values))
    if rule.works_in is as_float and all(isinstance(x, Array) for x in values):
        dtype = result_type(*[as_float(x.dtype) for x in values])  # float16 holds both int8 and uint8
    kind, result = kind_of(dtype), rule.gives(dtype)
    program = next((text for kinds, text in rule.programs.items() if kind in kinds), None)
    if program is None:
        raise TypeError(f"{name} is not defined for {dtype}")
    is_exact = rule.compares and all(kind_of(result_type(x)) in "biu" for x in values)
    terms, operands = terms_of(values, None if is_exact else dtype)
    text = program if isinstance(program, str) else program(dtype, terms, operands)
    statements, _, expression = text.format(*terms).rpartition("; ")
    if rule.may_wrap and kind in "iu" and dtype.itemsize < 4:
        expression = wrapped(expression, dtype)
    text = f"{statements}; y = {expression}" if statements else f"y = {expression}"
    if out is None:
        return compute(text, result, **operands)
    if is_lower_kind(out.dtype, result):
        raise TypeError(f"{name} gives {result}, which cannot be stored in place in an array of {out.dtype}")
    if out.dtype == result or kind_of(out.dtype) in "fc":
        return record(text, {}, **operands, y=out)[0]
    return store(out, converted(compute(text, result, **operands), out.dtype))
