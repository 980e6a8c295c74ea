"""The daemon's inventory."""

from __future__ import annotations

from dataclasses import dataclass, field

from . import _library as c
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


def _combination(info: c.Combination) -> Combination:
    a, b, addend, d = (c.TYPES[code] for code in (info.a, info.b, info.c, info.d))
    sizes = (info.msize, info.nsize, info.ksize, info.max_msize, info.max_nsize, info.max_ksize)
    return Combination(a, b, addend, d, c.PRECISIONS[info.precision], *sizes)


def _device(info: c.DeviceInfo) -> Device:
    texts = {
        name: getattr(info, name).decode(errors="replace")
        for name in ("name", "uuid", "model", "arch", "engine", "note")
    }
    combinations = tuple(map(_combination, info.combinations[: info.combination_count]))
    rates = tuple(
        Rate(c.TYPES[rate.type], c.PRECISIONS[rate.precision], rate.flops)
        for rate in info.rates[: info.rate_count]
    )
    return Device(
        **texts, memory=info.memory, combinations=combinations, rates=rates, link_rate=info.link_rate
    )


def devices() -> list[Device]:
    """The devices that the daemon serves."""
    inventory = with_connection(
        lambda connection: c.Handle(None, c.lib.jm_inventory_free, c.lib.jm_query, connection, None)
    )
    found: list[Device] = []
    while info := c.lib.jm_inventory_device(inventory, len(found)):
        found.append(_device(info.contents))
    return found
