"""One side of `jm-bench lapack`. Each line of input calls a method of Side, and gets a number in answer.

Results are checked on a random vector, by products that libjmblas does not catch.
"""

import importlib
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Callable, Optional

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float64]
SMALL_BYTES = 1 << 20
UNTHREADED_BYTES = 1 << 15  # but for a triangular solve
CORES = os.sched_getaffinity(0)
TURN_SECONDS = 0.004
BAND = 256


@dataclass
class Call:
    operands: list[Matrix]
    whole: Callable[..., Any]
    is_right: Callable[[Any], bool]
    routine: Optional[Callable[..., Any]] = None  # overwrites its operands, which are by columns


def in_bands(length: int, work: Callable[[slice], object]) -> None:
    """On one thread, making a large call's operands would take longer than timing it."""
    with ThreadPoolExecutor() as pool:
        list(pool.map(work, [slice(start, start + BAND) for start in range(0, length, BAND)]))


def random(*shape: int) -> Matrix:
    values = np.empty(shape)
    rows = values.reshape(-1, shape[-1])

    def fill(band: slice) -> None:
        np.random.default_rng((band.start, *shape)).random(out=rows[band])
        rows[band] -= 0.5

    in_bands(len(rows), fill)
    return values


def copy_columns(to: Matrix, source: Matrix) -> None:
    def copy(columns: slice) -> None:
        for start in range(0, len(to), BAND):
            to[start : start + BAND, columns] = source[start : start + BAND, columns]

    in_bands(to.shape[1], copy)


def upper_in_place(a: Matrix) -> Matrix:
    for i, row in enumerate(a):
        row[:i] = 0
    return a


def lower_products(a: Matrix, x: Matrix) -> tuple[Matrix, Matrix]:
    """The lower triangle times x, and its transpose times x."""
    plain, turned = np.zeros_like(x), np.zeros_like(x)
    for start in range(0, len(a), BAND):
        own = slice(start, start + BAND)
        for columns, block in [(slice(start), a[own, :start]), (own, np.tril(a[own, own]))]:
            plain[own] += block @ x[columns]
            turned[columns] += x[own] @ block
    return plain, turned


def dominant(n: int) -> Matrix:
    a = random(n, n)
    np.fill_diagonal(a, n)
    return a


def near(x: Matrix, y: Matrix) -> bool:
    return bool(np.linalg.norm(x - y) <= 1e-11 * np.linalg.norm(y))


def solves(a: Matrix, x: Matrix, b: Matrix) -> bool:
    probe = random(x.shape[1])
    bound = 1e-13 * np.linalg.norm(a) * np.linalg.norm(x @ probe)
    return bool(np.linalg.norm(a @ (x @ probe) - b @ probe) <= bound)


def is_orthogonal(q: Matrix) -> bool:
    return near(q.T @ (q @ random(len(q))), random(len(q)))


def scipy(module: str = "linalg.lapack") -> Any:
    return importlib.import_module("scipy." + module)


def matmul(n: int) -> Call:
    a, b = random(2, n, n)
    return Call([a, b], np.matmul, lambda c: solves(a, b, c))


def threads_matmul(n: int) -> Call:
    a, b = random(2, n, n)
    pool = ThreadPoolExecutor(4)
    return Call(
        [a, b],
        lambda a, b: list(pool.map(np.matmul, 4 * [a], 4 * [b])),
        lambda all_: all(solves(a, b, c) for c in all_),
    )


def gesv(a: Matrix, b: Matrix) -> Any:
    return scipy().dgesv(a, b, overwrite_a=True, overwrite_b=True)[2]


def solve(n: int) -> Call:
    a, b = random(n, n), random(n, 64)
    return Call([a, b], np.linalg.solve, lambda x: solves(a, x, b), gesv)


def inv(n: int) -> Call:
    a, one = random(n, n), np.eye(n)
    return Call([a, one], lambda a, _: np.linalg.inv(a), lambda x: solves(a, x, one), gesv)


def symmetric_product(a: Matrix, x: Matrix) -> Matrix:
    plain, turned = lower_products(a, x)
    return np.asarray(plain + turned - a.diagonal() * x)


def cholesky(n: int) -> Call:
    a = dominant(n)

    def is_right(result: Matrix) -> bool:
        half = lower_products(result, random(n))[1]
        return near(lower_products(result, half)[0], symmetric_product(a, random(n)))

    return Call(
        [a],
        np.linalg.cholesky,
        is_right,
        lambda a: scipy().dpotrf(a, lower=True, clean=False, overwrite_a=True)[0],
    )


def solve_triangular(n: int) -> Call:
    a, b = upper_in_place(dominant(n)), random(n, n)
    return Call(
        [a, b],
        scipy("linalg").solve_triangular,
        lambda x: solves(a, x, b),
        lambda a, b: scipy().dtrtrs(a, b, overwrite_b=True)[0],
    )


def qr(n: int) -> Call:
    a = random(n, n)

    def routines(a: Matrix) -> Any:
        reflectors, tau, *_ = scipy().dgeqrf(a, lwork=64 * n, overwrite_a=True)
        return scipy().dorgqr(reflectors, tau, lwork=64 * n, overwrite_a=True)[0], None

    def is_right(result: tuple[Matrix, Optional[Matrix]]) -> bool:
        q, r = result
        x = a[:, : n // 2] @ random(n // 2)
        spans = near(q[:, : n // 2] @ (x @ q[:, : n // 2]), x)
        return spans and is_orthogonal(q) and (r is None or solves(q, r, a))

    return Call([a], np.linalg.qr, is_right, routines)


def eigh(n: int) -> Call:
    a = random(n, n)

    def is_right(result: tuple[Matrix, Matrix]) -> bool:
        w, v = result
        return is_orthogonal(v) and near(v @ (w * (random(n) @ v)), symmetric_product(a, random(n)))

    return Call([a], np.linalg.eigh, is_right, lambda a: scipy().dsyevd(a, lower=True, overwrite_a=True)[:2])


def svd(n: int) -> Call:
    a = random(n, n)

    def is_right(result: tuple[Matrix, Matrix, Matrix]) -> bool:
        u, s, vt = result
        return is_orthogonal(u) and is_orthogonal(vt) and near(u @ (s * (vt @ random(n))), a @ random(n))

    lwork = int(scipy().dgesdd_lwork(n, n)[0])
    return Call([a], np.linalg.svd, is_right, lambda a: scipy().dgesdd(a, lwork=lwork, overwrite_a=True)[:3])


def nearest(points: Matrix, point: Matrix) -> int:
    return int(np.argmin(np.einsum("ij,ij->i", points, points) - 2 * (points @ point)))


def k_means(n: int) -> Call:
    points = random(n, 128)
    model = importlib.import_module("sklearn.cluster").KMeans(256, init=points[:256], n_init=1, max_iter=5)
    return Call([points], model.fit, lambda fit: fit.labels_[-1] == nearest(fit.cluster_centers_, points[-1]))


def neighbours(n: int) -> Call:
    points, queries = random(n, 512), random(2000, 512)
    index = importlib.import_module("sklearn.neighbors").NearestNeighbors(n_neighbors=10).fit(points)
    return Call([queries], index.kneighbors, lambda found: found[1][-1, 0] == nearest(points, queries[-1]))


class Side:
    call: Call
    result: Any

    def start_libraries(self) -> int:
        """A library's first large call also pays for its threads' buffers."""
        a = random(2048, 2048)
        a @ a
        with suppress(ImportError):  # which `prepare` reports
            scipy("linalg.blas").dgemm(1, a.T, a.T)
        return 1

    def prepare(self, name: str, size: str) -> int:
        self.result, self.repeats, self.is_filled = None, 1, False
        self.retired: list[object] = []
        self.overwritten: list[Matrix] = []
        try:
            scipy()
            self.call = globals()[name](int(size))
        except ImportError as error:
            print(error, file=sys.stderr)
            return 0
        return 1

    def time_whole(self) -> float:
        # A small call's speed hangs on where its arrays happen to lie, so each turn has them elsewhere.
        if self.call.operands[0].nbytes < SMALL_BYTES:
            self.retired += [self.call.operands, bytes(1024 + 16 * len(self.retired))]
            self.call.operands = [operand.copy() for operand in self.call.operands]
        whole, operands, self.result = self.call.whole, self.call.operands, None
        if operands[0].nbytes <= UNTHREADED_BYTES and whole is not scipy("linalg").solve_triangular:
            os.sched_setaffinity(0, {max(CORES)})  # a shared host's cores differ in speed by half
        started = time.perf_counter()
        for _ in range(self.repeats):
            result = whole(*operands)
        seconds = (time.perf_counter() - started) / self.repeats
        os.sched_setaffinity(0, CORES)
        self.result, self.repeats = result, max(1, round(TURN_SECONDS / seconds))
        return seconds

    def refill(self) -> int:
        self.result, self.is_filled = None, True
        if not self.overwritten:
            self.overwritten = [np.empty_like(operand, order="F") for operand in self.call.operands]
        for copy, operand in zip(self.overwritten, self.call.operands):
            copy_columns(copy, operand)
        return 1

    def time_routine(self) -> float:
        assert self.call.routine
        if not self.is_filled:
            self.refill()
        self.is_filled = False
        started = time.perf_counter()
        self.result = self.call.routine(*self.overwritten)
        return time.perf_counter() - started

    def is_right(self) -> int:
        return int(self.call.is_right(self.result))


if __name__ == "__main__":
    side = Side()
    for line in sys.stdin:
        method, *arguments = line.split()
        print(getattr(side, method)(*arguments), flush=True)
