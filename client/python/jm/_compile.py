"""jm.compile: a function's calls as one graph."""

from __future__ import annotations

import dis
import enum
import functools
import operator
import types
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np

from ._core import Function
from ._operation import PLAIN, F, GraphOperation, mapped
from ._plan import Plan
from ._types import Array

_BY_IDENTITY = (types.FunctionType, types.BuiltinFunctionType, types.ModuleType, enum.Enum, np.ufunc)


class Step(NamedTuple):
    kernel: str
    jobs: int  # how many are fused in it
    seconds: float


def _globals_of(code: types.CodeType) -> set[str]:
    inner = [_globals_of(each) for each in code.co_consts if isinstance(each, types.CodeType)]
    return {each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL"}.union(*inner)


def _contents(cell: types.CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return None


def _watcher(function: Callable[..., Any]) -> Callable[[], list[object]]:
    """What the function's own global and enclosed names stand for at the moment."""
    if not isinstance(function, types.FunctionType):
        return list
    lookup, names, cells = (
        function.__globals__.get,
        _globals_of(function.__code__),
        function.__closure__ or (),
    )
    return lambda: [*map(lookup, names), *map(_contents, cells)]


class _Compiled(GraphOperation):
    as_numbers = False

    def __init__(self, body: Callable[..., Any]) -> None:
        super().__init__(body)
        # With no circle of references, captured arrays are freed as soon as the function is.
        self.function = Function(self.calls, weakref.proxy(self), False)
        self.watch = _watcher(body)
        self.seen: list[object] = []
        self.latest: Plan | None = None

    def operand(self, value: Any, originals: dict[int, Any]) -> Any:
        wrap = super().operand
        return mapped(value, lambda x: wrap(x, originals) if isinstance(x, np.ndarray) else x)

    def frozen(self, value: Any, kept: list[object], within: tuple[int, ...] = ()) -> Any:
        """An object counts by its attributes. The arrays among those are captured."""
        if (
            isinstance(value, _BY_IDENTITY)
            or id(value) in within
            or within
            and isinstance(value, Array | np.ndarray)
        ):
            kept.append(value)
            return type(value), id(value)
        if isinstance(value, bytes | range | slice | types.EllipsisType):
            return type(value), repr(value)
        if isinstance(value, tuple | list | dict | set | frozenset):
            is_opened = type(value) in (tuple, list, dict) or hasattr(value, "_make")  # as by `mapped`
            items = value.items() if isinstance(value, dict) else value
            inside = within if is_opened else (*within, id(value))
            return (type(value), *[self.frozen(item, kept, inside) for item in items])
        if isinstance(value, (Array, np.generic, *PLAIN)):
            return super().frozen(value, kept)
        if not hasattr(value, "__dict__") and not hasattr(value, "__slots__"):
            raise TypeError(
                f"jm.compile cannot tell when a {type(value).__name__} changes; pass its values instead"
            )
        state = (
            (value.__self__, value.__func__)
            if isinstance(value, types.MethodType)
            else object.__getstate__(value)
        )
        return type(value), self.frozen(state, kept, (*within, id(value)))

    def record(self, *arguments: Any) -> Plan:
        self.latest = plan = super().record(*arguments)
        self.seen = self.watch()
        return plan

    def steps(self) -> list[Step]:
        """What the latest recording runs as, after fusion."""
        graph = self.latest.graph if self.latest else None
        return [Step(*step) for step in graph.steps()] if graph else []


def compile(function: F) -> F:
    """Records the function's calls as a graph, which the daemon fuses and runs as one job.

    It is recorded again for other shapes, strides, types or devices, for other values of its other arguments,
    and when a name that it uses stands for something else. Captured arrays are read at each call.
    """
    compiled = _Compiled(function)
    run, watch = compiled.function, compiled.watch

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        if not all(map(operator.is_, watch(), compiled.seen)):
            compiled.forget(list(compiled.plans))
        return run(*arguments, **keywords)

    call.__dict__["steps"] = compiled.steps
    return cast(F, call)
