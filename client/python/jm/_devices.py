"""The daemon's inventory."""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import starmap
from typing import Any

from ._core import query_devices
from ._session import with_connection


@dataclass(frozen=True)
class Combination:
    """Types and tile shapes that an engine has. For each dimension, the exact size or the maximum is set."""

    a: str
    b: str
    c: str
    d: str
    precision: str
    msize: int
    nsize: int
    ksize: int
    max_msize: int
    max_nsize: int
    max_ksize: int


@dataclass(frozen=True)
class Rate:
    """Measured on a large product whose factors are of this type and lie on the device."""

    type: str
    precision: str
    flops: float


@dataclass(frozen=True)
class Device:
    name: str
    uuid: str
    model: str
    arch: str
    engine: str
    note: str  # what the device cannot do, and why
    memory: int  # bytes
    combinations: tuple[Combination, ...] = field(repr=False)
    rates: tuple[Rate, ...] = field(repr=False)
    link_rate: float  # bytes a second from host memory; 0 if the device works in place


def devices() -> list[Device]:
    """The devices that the daemon serves."""
    found = []
    for texts, memory, rows, rates, link_rate in with_connection(query_devices):
        words: list[Any] = [text.decode(errors="replace") for text in texts]
        facts = [memory, tuple(starmap(Combination, rows)), tuple(starmap(Rate, rates)), link_rate]
        found.append(Device(*words, *facts))
    return found
