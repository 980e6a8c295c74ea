"""Runs one job on NumPy views, copying through shared memory those that the daemon cannot reach."""

from __future__ import annotations

import ctypes
import itertools
from collections.abc import Collection
from typing import Any, Union, cast

import numpy as np
from numpy.typing import NDArray

from . import _library as c
from ._interrupted import abandon
from ._memory import HOST, Memory, allocate, device_of, memory_of
from ._session import Lane, borrow_lane
from ._types import native, type_code

Number = Union[int, float, complex]
Views = dict[str, NDArray[Any]]

_ALIGNMENT = 256
_MOST_STAGING_KEPT = 256 << 20
_OVERLAP_STEPS: Any = 4096  # NumPy takes any bound, though its stubs allow only 0 and -1
_WAIT_MS = 50  # between chances for Python to raise KeyboardInterrupt


def _in_reach(view: NDArray[Any], lane: Lane) -> bool:
    memory = memory_of(view)
    if memory is None or not view.dtype.isnative or memory.is_cut_off(lane.connection):
        return False
    return not any(step % view.itemsize for step in (memory.offset_of(view), *view.strides))


def _without_repeats(view: NDArray[Any]) -> NDArray[Any]:
    if 0 not in view.strides or view.size == 0:
        return view
    return view[tuple(slice(None) if stride else slice(1) for stride in view.strides)]


def _dense_strides(view: NDArray[Any]) -> tuple[int, ...]:
    """Strides without gaps that keep the order of the view's axes in memory, and its broadcasting."""
    if view.flags.c_contiguous and view.size:
        return view.strides
    strides, step = [0] * view.ndim, view.itemsize
    for axis in sorted(range(view.ndim), key=lambda axis: (abs(view.strides[axis]), -axis)):
        if view.strides[axis] or view.size == 0:
            strides[axis] = step
            step *= view.shape[axis]
    return tuple(strides)


def _staging(lane: Lane, size: int) -> Memory:
    if size > _MOST_STAGING_KEPT:
        return allocate(size, HOST)
    if lane.staging is None or lane.staging.size < size or lane.staging.is_cut_off(lane.connection):
        lane.staging = allocate(1 << max(16, (size - 1).bit_length()), HOST)
    return cast(Memory, lane.staging)


def _stand_ins(lane: Lane, views: Views, factors: Collection[str]) -> Views:
    """Places in staging for the views that are out of reach.

    Names for one view get one place, but factors keep apart from the rest, so an output may replace one.
    """
    offsets: dict[str, int] = {}
    places: dict[object, int] = {}
    size = 0
    for name, view in views.items():
        if not _in_reach(view, lane):
            identity = (view.ctypes.data, view.shape, view.strides, view.dtype, name in factors)
            if identity not in places:
                places[identity] = size
                size += -(-_without_repeats(view).nbytes // _ALIGNMENT) * _ALIGNMENT
            offsets[name] = places[identity]
    staging = np.asarray(_staging(lane, size))
    return {
        name: np.ndarray(view.shape, native(view.dtype), staging, offsets[name], _dense_strides(view))
        for name, view in views.items()
        if name in offsets
    }


def _operand(view: NDArray[Any], lane: Lane, buffers: list[c.Handle]) -> bytes:
    memory = memory_of(view)
    assert memory
    buffers.append(memory.buffer(lane.connection))
    strides = [stride // view.itemsize for stride in view.strides]
    place = (buffers[-1]._as_parameter_.value or 0, memory.offset_of(view))
    return c.operand(type_code(view.dtype), view.shape, strides, place)


def _scalar(name: str, number: Number) -> c.Scalar:
    text = c.c_string(name)
    if isinstance(number, complex):
        return c.Scalar(text, c.COMPLEX, c.Value(real=number.real), number.imag)
    if isinstance(number, float):
        return c.Scalar(text, c.REAL, c.Value(real=number))
    if not -(1 << 63) <= number < 1 << 64:
        raise OverflowError(f"the scalar '{name}' does not fit in 64 bits")
    if number < 1 << 63:
        return c.Scalar(text, c.INTEGER, c.Value(integer=number))
    return c.Scalar(text, c.UNSIGNED, c.Value(unsigned_integer=number))


def new_job(kind: int, program: str | None, scalars: dict[str, Number]) -> c.Job:
    job = c.Job(ctypes.sizeof(c.Job), kind, 0, None if program is None else c.c_string(program))
    if scalars:
        job.scalars = (c.Scalar * len(scalars))(*[_scalar(*item) for item in scalars.items()])
        job.scalar_count = len(scalars)
    return job


def _check_operands(views: Views, written: Collection[str]) -> None:
    for name, view in views.items():
        if view.ndim > c.MAX_RANK:
            raise ValueError(f"'{name}' has {view.ndim} dimensions; jm takes up to {c.MAX_RANK}")
        if name in written and not view.flags.writeable:
            raise ValueError(f"'{name}' is written, but the array is read-only")
    # The daemon cannot see this in staged copies.
    for one, other in itertools.combinations(written, 2):
        if np.may_share_memory(views[one], views[other], _OVERLAP_STEPS):
            raise ValueError(f"'{one}' and '{other}' are both written, but overlap")


def _submit_and_wait(lane: Lane, job: c.Job, views: Views, written: Collection[str]) -> None:
    buffers: list[c.Handle] = []  # alive until the job has ended
    job.set_operands(views, [_operand(view, lane, buffers) for view in views.values()])
    ticket = ctypes.c_uint64()
    try:
        status = c.BUSY  # from a wait, it means that a daemon which had been silent did not take the job
        while status == c.BUSY:
            if status := c.answered(c.lib.jm_submit, lane.queue, ctypes.byref(job), ctypes.byref(ticket)):
                break
            while (status := c.lib.jm_wait(lane.queue, ticket, _WAIT_MS, None)) == c.PENDING:
                pass
    except BaseException:
        if ticket:
            abandon(lane, ticket, [views[name] for name in written])
        raise
    c.check(status)


def device_among(views: Views) -> str | None:
    return next(filter(None, map(device_of, views.values())), None)


def run(
    job: c.Job, views: Views, read: Collection[str], written: Collection[str], device: str | None
) -> None:
    _check_operands(views, written)
    with borrow_lane(device or "auto") as lane:
        stand_ins = _stand_ins(lane, views, ("a", "b") if job.kind == c.GEMM else ())
        for name in stand_ins.keys() & read:
            np.copyto(_without_repeats(stand_ins[name]), _without_repeats(views[name]))
        _submit_and_wait(lane, job, {**views, **stand_ins}, written)
        for name in stand_ins.keys() & written:
            np.copyto(views[name], stand_ins[name])


def copy(destination: NDArray[Any], source: NDArray[Any]) -> None:
    views = {"y": destination, "x": source}
    run(new_job(c.APPLY, "y = x", {}), views, ("x",), ("y",), device_among(views))
