"""The data and the right answers of `jm-bench reduce`, in NumPy alone.

A task takes the operands by name. It gives a judge, which takes results and the relative error to allow, and
says whether they are right. A product's b comes transposed, and bf16 comes as uint16.
"""

from typing import Any, Callable

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Arrays = dict[str, Array]
Judge = Callable[[Arrays, float], bool]

SAMPLED_ROWS = 12
CHUNK_ROWS = 1 << 12
EPSILON = 1e-5
BF16_ERROR = 2.0**-7


def wide(x: Array) -> Array:
    return ((x.astype(np.uint32) << 16).view(np.float32) if x.dtype == np.uint16 else x).astype(np.float64)


def bf16(x: Array) -> Array:
    """Truncates."""
    return (x.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16)


def sample(x: Array, count: int = SAMPLED_ROWS) -> Array:
    return np.unique(np.linspace(0, len(x) - 1, count).astype(int))


def is_near(found: Array, exact: Array, error: float) -> bool:
    return bool((abs(found - exact) <= error * abs(exact).max(axis=-1, keepdims=True)).all())


def products(a: Array, b: Array) -> Array:
    return np.hstack([wide(a) @ wide(b[i : i + CHUNK_ROWS]).T for i in range(0, len(b), CHUNK_ROWS)])


def search(operands: Arrays) -> Judge:
    rows, k = sample(operands["a"]), operands["index"].shape[1]
    scores = products(operands["a"][rows], operands["b"])
    best = -np.sort(np.partition(-scores, k - 1)[:, :k])

    def judge(results: Arrays, error: float) -> bool:
        index = results["index"][rows]
        if index.min() < 0 or index.max() >= scores.shape[1] or not np.diff(np.sort(index)).all():
            return False
        named = np.take_along_axis(scores, index, axis=1)
        return is_near(named, best, error) and is_near(wide(results["score"][rows]), best, error)

    return judge


def ascending_search(operands: Arrays) -> Judge:
    """The last three terms of a score add up to 128 times its index, which outweighs the random ones."""
    index = np.arange(len(operands["b"]))
    operands["a"][:, -3:] = bf16(np.array([128]))
    for digit in range(3):
        operands["b"][:, -1 - digit] = bf16(index & (255 << 8 * digit))
    return search(operands)


def nearest(operands: Arrays) -> Judge:
    operands["norms"][:] = (wide(operands["b"]) ** 2).sum(axis=1)
    rows = sample(operands["a"], 4096)
    distances = operands["norms"] - 2 * products(operands["a"][rows], operands["b"])

    def judge(results: Arrays, error: float) -> bool:
        label = results["label"].reshape(-1, 1)[rows]
        if label.min() < 0 or label.max() >= distances.shape[1]:
            return False
        excess = np.take_along_axis(distances, label, axis=1) - distances.min(axis=1, keepdims=True)
        return bool(excess.max() <= error * abs(distances).max())

    return judge


def by_rows(operands: Arrays, function: Callable[[Array], Array]) -> Judge:
    rows = sample(operands["x"])
    exact = function(wide(operands["x"][rows]))
    return lambda results, error: is_near(wide(results["y"][rows]), exact, max(error, BF16_ERROR))


def softmax(operands: Arrays) -> Judge:
    return by_rows(operands, lambda x: np.exp(x) / np.exp(x).sum(axis=1, keepdims=True))


def layer_norm(operands: Arrays) -> Judge:
    def normalise(x: Array) -> Array:
        scale = wide(operands["g"]) / np.sqrt(x.var(axis=1, keepdims=True) + EPSILON)
        return np.asarray((x - x.mean(axis=1, keepdims=True)) * scale + wide(operands["h"]))

    return by_rows(operands, normalise)


def summed_axes(operands: Arrays) -> tuple[int, ...]:
    return tuple(axis for axis, size in enumerate(operands["y"].shape) if size == 1)


def sums(operands: Arrays) -> Judge:
    exact = np.ravel(operands["x"].sum(axis=summed_axes(operands), dtype=np.float64))
    usual = np.sqrt(operands["x"].size / exact.size)
    return lambda results, error: bool(abs(results["y"].ravel() - exact).max() <= error * usual)


TASKS = {task.__name__: task for task in (search, ascending_search, nearest, softmax, layer_norm, sums)}
