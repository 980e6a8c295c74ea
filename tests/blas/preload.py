"""Runs programs under libjmblas, and reads what it and the daemon say of their calls."""

import json
import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from daemons import BUILD, SOLVING_WORKERS

LIBRARY = BUILD / "lib/libjmblas.so"
MOCK_CGROUP = BUILD / "tests/blas/libmock_cgroup.so"
SYSTEM_LIBRARIES = Path("/usr/lib/x86_64-linux-gnu")
REFERENCE_BLAS = SYSTEM_LIBRARIES / "blas"
REFERENCE_LAPACK = SYSTEM_LIBRARIES / "lapack"
DEVICE = os.environ.get("JM_TEST_DEVICE", "cpu")
FORCED = f"{DEVICE}:0: forced by JM_BLAS_MIN"
SMALL, FAILED = "own BLAS: too small", "own BLAS: the daemon failed during the call"
UNUSUAL = "own BLAS: a matrix is singular, or has NaN, infinite or extreme values"
DEBIAN_PYTHON = "/usr/bin/python3"
DEBIAN_NUMPY = "/usr/lib/python3/dist-packages/numpy"

# Integers, whose products NumPy computes without BLAS, and floats hold exactly.
PRELUDE = """
import numpy as np
random = np.random.default_rng(1)
def check(m, n, k, dtype=float):
    a, b = random.integers(-9, 9, (m, k)), random.integers(-9, 9, (k, n))
    probe = random.integers(1, 9, n)
    assert ((a.astype(dtype) @ b.astype(dtype)).real.astype(int) @ probe == a @ (b @ probe)).all()
"""

# call() takes Fortran's arguments, and finds the routine under NumPy's names.
LAPACK_PRELUDE = """
import os
from ctypes import *
def call(name, *arguments, names="scipy_{}_64_", integer=c_int64):
    def passed(value):
        if isinstance(value, int):
            return byref(integer(value))
        return value.encode() if isinstance(value, str) else value.ctypes
    info = integer(99)
    library = CDLL(None if "LD_PRELOAD" in os.environ else np.linalg._umath_linalg.__file__)
    library[names.format(name)](*map(passed, arguments), byref(info))
    return info.value
def normal(rows, columns, dtype=float):
    values = random.normal(size=(rows, columns, 2)) @ [1, 1j]
    return np.asfortranarray(values if np.dtype(dtype).kind == "c" else values.real, dtype)
def product(a, b):  # with no BLAS, in extended precision
    wide = np.result_type(a, b, np.longdouble)
    return np.dot(a.astype(wide), b.astype(wide))
def print_error(a, x, b):  # the backward error of the worst column, in units of rounding
    scale = abs(a).sum(1).max() * abs(x).max(0) * np.finfo(x.dtype).eps
    print((abs(product(a, x) - b).max(0) / scale).max())
"""


def need(path):
    if not Path(path).exists():
        pytest.skip(f"{path} is not installed")
    return path


def run(command, env, **keywords):
    """Returns the CompletedProcess of a command that must succeed."""
    defaults = {
        "JM_BLAS_LOG": "1",
        "OPENBLAS_NUM_THREADS": "1",
        "XDG_CACHE_HOME": str(BUILD / "tests/blas/cache"),
    }
    env = {**os.environ, **defaults, **env}
    words = list(map(str, command))
    done = subprocess.run(words, env=env, capture_output=True, text=True, **{"timeout": 400, **keywords})
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def python(script, env, interpreter=sys.executable):
    return run([interpreter, "-c", PRELUDE + script], env)


def preloaded(socket, **variables):
    return {"LD_PRELOAD": str(LIBRARY), "JM_SOCKET": str(socket), **variables}


def routes(log):
    """Counts of calls, by (routine, where and why)."""
    counts = Counter()
    for routine, calls, route in re.findall(r"jmblas\[\d+\]: (\w+): (\d+) calls?, \S+ Gflop, to (.*)", log):
        counts[routine, route] += int(calls)
    return counts


def jobs(daemon):
    return json.loads(daemon.jmctl("status", "--json").stdout)["jobs"]


def forced(daemon, script, **variables):
    """The routes. Each error that the script prints must be about as small as it is without libjmblas."""
    done = python(LAPACK_PRELUDE + script, preloaded(daemon.socket, JM_BLAS_MIN="0", **variables))
    if done.stdout:
        alone = python(LAPACK_PRELUDE + script, {}).stdout
        for ours, theirs in zip(done.stdout.split(), alone.split(), strict=True):
            assert float(ours) < 3 * max(1, float(theirs)), (done.stdout, alone)
    return {key: count for key, count in routes(done.stderr).items() if "query" not in key[1]}


def solving_flags():
    """For a daemon whose device has a solver."""
    if DEVICE != "cpu":
        return ["--devices", DEVICE]
    need(SOLVING_WORKERS / "jm-solver-cpu")
    return ["--worker-dir", SOLVING_WORKERS, "--threads", 1]
