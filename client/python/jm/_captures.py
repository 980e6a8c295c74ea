"""The places through which a function reached what it captured. Rebinding one makes its plans stale."""

from __future__ import annotations

import dis
import types
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import Any, TypeAlias

import numpy as np

from ._host import exporter_of
from ._plan import Plan
from ._types import Array

# By the holder's id and a key: what reads the place.
Places: TypeAlias = dict[tuple[int, Any], Callable[[], object]]

_LARGEST_SEARCHED = 4096
_DEEPEST = 12


@lru_cache(maxsize=1024)
def _globals_of(code: types.CodeType) -> frozenset[str]:
    inner = [_globals_of(each) for each in code.co_consts if isinstance(each, types.CodeType)]
    names = [each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL"]
    return frozenset(names).union(*inner)


def _contents(cell: types.CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return None


def _item(items: list[Any] | tuple[Any, ...], index: int) -> object:
    return items[index] if index < len(items) else None


def _places_in(value: Any) -> Iterator[tuple[tuple[int, Any], Callable[[], object]]]:
    if isinstance(value, types.FunctionType) and not value.__globals__.get("__name__", "").startswith("jm."):
        for name in _globals_of(value.__code__):
            yield (id(value.__globals__), name), partial(value.__globals__.get, name)
        for cell in value.__closure__ or ():
            yield (id(cell), None), partial(_contents, cell)
    elif isinstance(value, types.MethodType):
        for name in ("__self__", "__func__"):
            yield (id(value), name), partial(getattr, value, name)
    elif isinstance(value, list | tuple):
        for index in range(len(value) if len(value) <= _LARGEST_SEARCHED else 0):
            yield (id(value), index), partial(_item, value, index)
    elif not isinstance(value, type | types.ModuleType):
        entries = value if isinstance(value, dict) else getattr(value, "__dict__", {})
        for key in list(entries) if len(entries) <= _LARGEST_SEARCHED else ():
            yield (id(entries), key), partial(entries.get, key)


class _Search:
    def __init__(self, plan: Plan, places: Places) -> None:
        self.blocks = {slot.captured._block for slot in plan.slots if slot.captured is not None}
        self.ordinary = [block.owner for block in self.blocks if isinstance(block.owner, np.ndarray)]
        self.places = places
        self.known: dict[int, tuple[object, bool]] = {}

    def leads_to_capture(self, value: object, depth: int) -> bool:
        if isinstance(value, np.ndarray) and (exporter := exporter_of(value)):
            value = exporter.array
        if isinstance(value, Array):
            return value._block in self.blocks
        if isinstance(value, np.ndarray):
            return any(np.may_share_memory(value, each) for each in self.ordinary)
        if isinstance(value, int | float | str | None):
            return False
        if id(value) not in self.known and depth < _DEEPEST and len(self.known) < _LARGEST_SEARCHED:
            self.known[id(value)] = value, False
            for key, read in _places_in(value):
                if self.leads_to_capture(read(), depth + 1):
                    self.places[key], self.known[id(value)] = read, (value, True)
        return id(value) in self.known and self.known[id(value)][1]


def places_of(function: object, plan: Plan) -> Places:
    """The function's own global and enclosed names, and each place on the way to an array it captured."""
    search = _Search(plan, dict(_places_in(function)))
    if search.blocks:
        search.leads_to_capture(function, 0)
    return search.places
