"""libjmblas in awkward processes: wide integers, NumPy's error state, closed descriptors, a stopped daemon."""

import pytest

from preload import FORCED, SYSTEM_LIBRARIES, need, preloaded, python, routes, run

WIDE_BLAS = SYSTEM_LIBRARIES / "blas64/libblas64.so.3"

# Each routine multiplies a 3 x 2 matrix, whose columns lie 2^32 + 100 elements apart, by its transpose.
WIDE_CALLS = """
import mmap
from ctypes import *
MAP_NORESERVE, PITCH = 0x4000, 2**32 + 100
CDLL("{blas}", RTLD_GLOBAL)
memory = mmap.mmap(-1, 16 * (PITCH + 3), mmap.MAP_PRIVATE | MAP_NORESERVE)
for name, dtype, real in [("sgemm", "f4", c_float), ("dgemm", "f8", c_double), ("dsyrk", "f8", c_double),
                          ("cherk", "c8", c_float), ("zherk", "c16", c_double)]:
    size = np.dtype(dtype).itemsize
    a = np.ndarray((3, 2), dtype, memory, 0, (size, size * PITCH))
    a[:] = whole = random.integers(1, 9, (3, 2))
    for cblas in (False, True):
        c = np.zeros((3, 3), dtype, "F")
        wrap = (lambda x: x) if cblas else byref
        n, k, lda, one = wrap(c_int64(3)), wrap(c_int64(2)), wrap(c_int64(PITCH)), wrap(real(1))
        if "gemm" in name:
            options, rest = [b"N", b"T"], [n, n, k, one, a.ctypes, lda, a.ctypes, lda, one, c.ctypes, n]
        else:
            options, rest = [b"U", b"N"], [n, k, one, a.ctypes, lda, one, c.ctypes, n]
        if cblas:
            options = [102, *({{b"N": 111, b"T": 112, b"U": 121}}[letter] for letter in options)]
        CDLL(None)["cblas_" + name if cblas else name + "_"](*options, *rest)
        assert (np.triu(c) == np.triu(whole @ whole.T)).all(), (name, cblas, c)
"""


@pytest.mark.parametrize(
    "settings, route",
    [({"JM_BLAS_LOG": ""}, None), ({}, "own BLAS: too small"), ({"JM_BLAS_MIN": "0"}, FORCED)],
)
def test_plain_names_may_take_64_bit_integers(daemon, settings, route):
    done = python(WIDE_CALLS.format(blas=need(WIDE_BLAS)), preloaded(daemon.socket, **settings))
    names = ["sgemm", "dgemm", "dsyrk", "cherk", "zherk"] if route else []
    assert routes(done.stderr) == {(name, route): 2 for name in names}


def test_numpy_sees_an_offloaded_overflow(daemon):
    script = """
np.seterr(all="raise")
a, b = np.ones((2, 90, 90))
a[3, 4] = np.nan
assert np.isnan(a @ b).sum() == 90
a[5, 6] = b[6, 7] = 1e200
try:
    a @ b
except FloatingPointError as error:
    print(error)
"""
    done = python(script, preloaded(daemon.socket, JM_BLAS_MIN="0"))
    assert "overflow" in done.stdout
    assert routes(done.stderr) == {("dgemm", FORCED): 2}
