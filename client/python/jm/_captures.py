"""The places that a function's code can read. A change in one makes its recordings stale."""

from __future__ import annotations

import dis
import sys
import types
from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ._host import exporter_of
from ._plan import Plan
from ._types import Array

# By the holder's id and a key: what reads the place.
Places: TypeAlias = dict[tuple[int, Any], Callable[[], object]]

_LARGEST_WATCHED = 4096
_MOST_HOLDERS = 16384
_LIBRARIES = sys.stdlib_module_names | {"jm", "numpy"}
_ANY_ATTRIBUTE = {"getattr", "vars", "__dict__"}
_NOT_RUN = {"__init__", "__repr__", "__eq__"}  # these name every attribute
_TO_FUNCTIONS = ("__self__", "__func__", "__wrapped__", "fget", "func", "args", "keywords")
_WRAPPERS = (types.MethodType, staticmethod, classmethod, property, partial)
_WHOLE = object()


@lru_cache(maxsize=1024)
def _names_in(code: types.CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """Its globals, and whatever may name an attribute."""
    inner = [_names_in(each) for each in code.co_consts if isinstance(each, types.CodeType)]
    loaded = [each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL"]
    return (
        frozenset(loaded).union(*[each[0] for each in inner]),
        frozenset(code.co_names).union(*[each[1] for each in inner]),
    )


def _is_library(module: object) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES


def _contents(cell: types.CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return None


def _item(items: list[Any], index: int) -> object:
    return items[index] if index < len(items) else None


def _is_still(measure: Callable[[Any], object], holder: object, before: object) -> bool:
    return measure(holder) == before


class Search:
    """Follows globals, enclosed names, items, and the attributes that any code on the way names."""

    def __init__(self, plan: Plan, roots: Iterable[object]) -> None:
        self.places: Places = {}
        self.has_stand_in = False  # the function left one of the recording's arrays in such a place
        self._stand_ins = {slot.block for slot in plan.slots}
        owners = [slot.captured._block.owner for slot in plan.slots if slot.captured is not None]
        self._captured = [owner for owner in owners if isinstance(owner, np.ndarray)]
        self._names: set[str] = set()
        self._objects: list[tuple[Any, set[str]]] = []  # each with its attributes that are not yet watched
        self._waiting = list(roots)
        met: dict[int, object] = {}
        while self._waiting and len(met) < _MOST_HOLDERS:
            batch, self._waiting = self._waiting, []
            for value in batch:
                if id(value) not in met and not isinstance(value, int | float | str | None):
                    met[id(value)] = value
                    self._visit(value)
            self._watch_named_attributes()

    def _watch(self, holder: object, key: object, read: Callable[[], object]) -> None:
        self.places[id(holder), key] = read
        self._waiting.append(read())

    def _watch_whole(self, holder: object, measure: Callable[[Any], object]) -> None:
        self.places[id(holder), _WHOLE] = partial(_is_still, measure, holder, measure(holder))

    def _watch_named_attributes(self) -> None:
        takes_any = not self._names.isdisjoint(_ANY_ATTRIBUTE)
        for holder, unwatched in self._objects:
            for name in set(unwatched) if takes_any else unwatched & self._names:
                unwatched.remove(name)
                if isinstance(getattr(type(holder), name, None), types.MemberDescriptorType):  # a slot
                    self._watch(holder, name, partial(getattr, holder, name, None))
                else:
                    self._watch(holder, name, partial(getattr(holder, "__dict__", {}).get, name))

    def _visit(self, value: Any) -> None:
        if isinstance(value, Array):
            self.has_stand_in |= value._block in self._stand_ins
        elif isinstance(value, np.ndarray):
            self._visit_ordinary(value)
        elif isinstance(value, types.FunctionType):
            self._visit_function(value)
        elif isinstance(value, _WRAPPERS):
            self._waiting += [getattr(value, name, None) for name in _TO_FUNCTIONS]
        elif isinstance(value, types.ModuleType):
            if not _is_library(value.__name__):
                self._objects.append((value, {name for name in vars(value) if name[:2] != "__"}))
        elif isinstance(value, type):
            self._visit_class(value)
        else:
            self._visit_items(value)
            names = set(getattr(value, "__dict__", ()))
            for kind in type(value).__mro__:  # it may come to hide its class's attributes
                names.update([] if _is_library(kind.__module__) else vars(kind))
            if names := {name for name in names if str(name)[:2] != "__"}:
                self._objects.append((value, names))
            self._waiting.append(type(value))

    def _visit_ordinary(self, value: NDArray[Any]) -> None:
        """One that no job reads has served NumPy, whose results the recording holds."""
        if value.size <= _LARGEST_WATCHED and not exporter_of(value):
            if not any(np.may_share_memory(value, each) for each in self._captured):
                self._watch_whole(value, np.ndarray.tobytes)

    def _visit_function(self, function: types.FunctionType) -> None:
        self._waiting.append(getattr(function, "__wrapped__", None))
        if _is_library(function.__globals__.get("__name__")):
            return
        loaded, named = _names_in(function.__code__)
        self._names |= named
        for name in loaded:
            self._watch(function.__globals__, name, partial(function.__globals__.get, name))
        for cell in function.__closure__ or ():
            self._watch(cell, None, partial(_contents, cell))
        self._waiting += [function.__defaults__, function.__kwdefaults__]

    def _visit_class(self, kind: type) -> None:
        if _is_library(kind.__module__):
            return
        special = {name for name in vars(kind) if name[:2] == "__"}
        self._objects.append((kind, vars(kind).keys() - special))
        methods = [vars(kind)[name] for name in special - _NOT_RUN]
        self._waiting += [*kind.__bases__, *[x for x in methods if isinstance(x, types.FunctionType)]]

    def _visit_items(self, value: object) -> None:
        if not isinstance(value, tuple | list | dict | set):
            return
        if len(value) > _LARGEST_WATCHED:
            self._watch_whole(value, len)
        elif isinstance(value, tuple):
            self._waiting += value
        elif isinstance(value, set):
            self._watch_whole(value, frozenset)
        else:
            self._watch_whole(value, len)
            read = value.get if isinstance(value, dict) else partial(_item, value)
            for key in list(value) if isinstance(value, dict) else range(len(value)):
                self._watch(value, (key,), partial(read, key))
