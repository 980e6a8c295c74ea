"""What libjm says of a call's operands and outputs. Calls repeat, so its answers are kept."""

from __future__ import annotations

import ctypes
from functools import lru_cache
from typing import Any, NamedTuple

from . import _library as c
from ._job import Number, Views, new_job
from ._types import type_code


class Description(NamedTuple):
    shapes: dict[str, tuple[int, ...]]  # of the outputs
    types: dict[str, int]  # in which the job takes each operand
    matrices: dict[str, list[int]]  # their shapes, if a 1-D factor changes them
    new: tuple[str, ...]
    read: tuple[str, ...]
    written: tuple[str, ...]  # in order of first assignment


def _typical(number: Any) -> tuple[Any, Number]:
    """Types depend only on a number's kind, sign and length in bits. The kind keeps 1 apart from 1.0."""
    if not number or not isinstance(number, int):
        return type(number), type(number)(bool(number))
    return int, 1 << number.bit_length() - 1 if number > 0 else -1 << (~number).bit_length()


def describe(
    kind: int, program: str | None, views: Views, scalars: dict[str, Number], new: Any
) -> Description:
    """A product's views start with a and b. `new` is new outputs' dtype and shape, each perhaps None."""
    operands = (*[(name, view.dtype, view.shape) for name, view in views.items()], (c.IMPLIED_OUTPUTS, *new))
    return _describe(kind, program, operands, *[(name, *_typical(x)) for name, x in scalars.items()])


@lru_cache(maxsize=1024)
def _describe(kind: int, program: str | None, operands: Any, *scalars: Any) -> Description:
    job = new_job(kind, program, {name: number for name, _, number in scalars})
    packed = [c.operand(0 if dtype is None else type_code(dtype), shape) for _, dtype, shape in operands]
    job.set_operands([name for name, _, _ in operands], packed)
    answer = c.Description(ctypes.sizeof(c.Description))
    c.check(c.lib.jm_job_describe(ctypes.byref(job), c.LIKE_INPUTS, ctypes.byref(answer)), c.Refusal)
    found = answer.operands[: answer.operand_count]
    names = tuple([operand.name.decode() for operand in found])
    outputs = answer.outputs[: answer.output_count]
    has_vector = kind == c.GEMM and any(len(shape) == 1 for _, _, shape in operands[:2])
    return Description(
        {names[i]: tuple(answer.shapes[i].sizes[: answer.shapes[i].rank]) for i in outputs},
        {name: x.type for name, x in zip(names, found)},
        {name: x.sizes[: x.rank] for name, x in zip(names, found)} if has_vector else {},
        names[len(operands) - 1 :],
        tuple([name for index, name in enumerate(names) if answer.read >> index & 1]),
        tuple([names[index] for index in outputs]),
    )
