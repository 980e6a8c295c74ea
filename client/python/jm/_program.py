"""The names in a program, and the kinds of their values. Only the daemon parses it, and reports errors."""

from __future__ import annotations

import re
from collections.abc import Set
from functools import lru_cache
from typing import NamedTuple

# A name that is not part of a number and is not called, with the assignment that follows it, if any.
_MENTION = re.compile(r"(?<![\w.])([A-Za-z_]\w*)\b(?!\s*\()\s*((?:<<|>>|[-+*/%&|^])?=(?!=))?", re.ASCII)

_COMPLEX = re.compile(r"(?<![\w.])[\d.]+(?:[eE][-+]?\d+)?[ij]\b|\b(?:complex|polar)\s*\(", re.ASCII)
_REAL = re.compile(r"[./]|\b\d+[eE]", re.ASCII)
_CALL = re.compile(r"(\w+)\s*\(", re.ASCII)
_KEEP_INTEGERS = frozenset(
    "abs isnan real imag conj norm proj min max clamp relu div floor ceil trunc round rint nearbyint "
    "bool isinf isfinite signbit s8 u8 s16 u16 s32 u32 s64 u64".split()
)
_REAL_CONSTANTS = frozenset(["inf", "nan", "pi"])

_OPERAND = re.compile(r"(?<![\w.])[\w.]+(?![\w.]|\s*\()", re.ASCII)
_INNERMOST = re.compile(r"(\w*)\(([^()]*)\)", re.ASCII)
_PREDICATES = frozenset(["bool", "isnan", "isinf", "isfinite", "signbit"])
_KEEP_TRUTH = frozenset(["", *"min max clamp real conj floor ceil trunc round rint nearbyint".split()])
_MOST_NESTING = 200


class Names(NamedTuple):
    read: frozenset[str]  # before any assignment to them
    written: tuple[str, ...]  # in order of first assignment
    final: frozenset[str]  # written, and not read afterwards


@lru_cache(maxsize=256)
def names_in(program: str) -> Names:
    read: set[str] = set()
    final: set[str] = set()
    targets: list[str] = []
    for name, assignment in _MENTION.findall(program):
        if assignment:
            final.update(targets[-1:])
            targets.append(name)
        if assignment != "=":
            if name not in targets[:-1]:
                read.add(name)
            final.discard(name)
    final.update(targets[-1:])
    return Names(frozenset(read), tuple(dict.fromkeys(targets)), frozenset(final))


def widest_kind(program: str, given: Set[str]) -> type[complex]:
    """int, float or complex: what the program's literals, operators and functions can make of integers."""
    if _COMPLEX.search(program):
        return complex
    constants = (names_in(program).read & _REAL_CONSTANTS) - given
    if constants or _REAL.search(program) or not _KEEP_INTEGERS.issuperset(_CALL.findall(program)):
        return float
    return int


# In the sketch of an expression, each operand is # if it is a bool, and otherwise $.


def _is_truth(sketch: str) -> bool:
    """For a sketch with no parentheses. The loosest operator decides."""
    if ":" in sketch:
        return all(_is_truth(branch.rpartition("?")[2]) for branch in sketch.split(":"))
    if "&&" in sketch or "||" in sketch:
        return True
    return all(re.search(r"[<>=]|^[+~]*(#|![-+!~]*[#$])$", part) for part in re.split("[&^|]", sketch))


def _sketch_call(call: re.Match[str]) -> str:
    name, arguments = call.groups()
    keeps_truth = name in _KEEP_TRUTH and all(map(_is_truth, arguments.split(",")))
    return "#" if keeps_truth or name in _PREDICATES else "$"


def _gives_truth(expression: str, bools: Set[str]) -> bool:
    sketch = _OPERAND.sub(lambda operand: "#" if operand[0] in bools else "$", expression)
    sketch = re.sub("<<|>>", "+", re.sub(r"[\s;]", "", sketch))
    for _ in range(_MOST_NESTING):
        sketch, count = _INNERMOST.subn(_sketch_call, sketch)
        if not count:
            break
    return _is_truth(sketch)


@lru_cache(maxsize=256)
def masks_in(program: str, arrays: frozenset[str], bool_arrays: frozenset[str]) -> frozenset[str]:
    """The names whose last value is a bool, as the language types it."""
    bools = set(bool_arrays)
    targets = [mention for mention in _MENTION.finditer(program) if mention[2]]
    ends = [*(target.start() for target in targets[1:]), len(program)]
    for target, end in zip(targets, ends):
        name, operator = target[1], target[2][:-1]
        expression = f"{name if operator else ''}{operator}({program[target.end() : end]})"
        if name not in arrays:
            bools = bools | {name} if _gives_truth(expression, bools) else bools - {name}
    return frozenset(bools)
