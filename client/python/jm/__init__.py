"""Matrix products and element-wise programs, on the devices that the jm daemon owns."""

from ._array import Array, apply, array, constant, matmul, zeros
from ._devices import Combination, Device, Rate, devices
from ._library import Error

__all__ = [
    "Array",
    "Combination",
    "Device",
    "Error",
    "Rate",
    "apply",
    "array",
    "constant",
    "devices",
    "matmul",
    "zeros",
]
