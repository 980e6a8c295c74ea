"""Nearest-neighbour search: a pool of workers, and one copy of the points, which stays on the device.

jmd -- python3 nearest.py [--points N] [--queries N] [--workers N]
"""

import argparse
import multiprocessing
import sys
import time
from typing import Any

import jm
import numpy as np
from numpy.typing import NDArray

DIMENSIONS = 128
BATCH = 256


def nearest(queries: NDArray[Any], points: jm.Array, squares: jm.Array) -> Any:
    """|q - p|^2 is |q|^2 - 2 q.p + |p|^2, and the first term is the same for every point."""
    found = np.empty((len(queries), 1), np.int64)
    jm.matmul(queries, points.T, apply="d = row_argmin(squares - 2*acc)", squares=squares, out=found)
    return found[:, 0]


def count_wrong(queries: NDArray[Any], points: NDArray[Any], found: NDArray[Any]) -> int:
    """Checks in f64, and accepts a point that is as near as f32 can tell."""
    exact = points.astype(np.float64)
    distances = (exact**2).sum(axis=1) - 2 * queries @ exact.T
    return int((distances[np.arange(len(found)), found] > distances.min(axis=1) + 1e-3).sum())


def main() -> int:
    parser = argparse.ArgumentParser(description="Nearest-neighbour search on random points.")
    parser.add_argument("--points", type=int, default=100_000)
    parser.add_argument("--queries", type=int, default=4096)
    parser.add_argument("--workers", type=int, default=4)
    options = parser.parse_args()

    random = np.random.default_rng(0)
    points = random.standard_normal((options.points, DIMENSIONS), np.float32)
    queries = random.standard_normal((options.queries, DIMENSIONS), np.float32)
    batches = [queries[start : start + BATCH] for start in range(0, len(queries), BATCH)]

    # Workers are sent a reference to a jm.Array, never its values.
    resident = jm.array(points, device="auto")
    squares = jm.array((points**2).sum(axis=1), device=resident.device)
    with multiprocessing.Pool(options.workers) as pool:
        started = time.perf_counter()
        found = pool.starmap(nearest, [(batch, resident, squares) for batch in batches])
        seconds = time.perf_counter() - started

    wrong = sum(count_wrong(batch, points, indices) for batch, indices in zip(batches, found, strict=True))
    print(f"{len(queries)} queries on {resident.device} in {seconds:.2f} s; {wrong} differ from NumPy")
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
