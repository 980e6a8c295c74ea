"""Runs programs under libjmblas, and reads what it and the daemon say of their calls."""

import json
import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from daemons import BUILD

LIBRARY = BUILD / "lib/libjmblas.so"
MOCK_CGROUP = BUILD / "tests/blas/libmock_cgroup.so"
SYSTEM_LIBRARIES = Path("/usr/lib/x86_64-linux-gnu")
REFERENCE_BLAS = SYSTEM_LIBRARIES / "blas"
REFERENCE_LAPACK = SYSTEM_LIBRARIES / "lapack"
FORCED = "cpu:0: forced by JM_BLAS_MIN"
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
    done = subprocess.run(words, env=env, capture_output=True, text=True, timeout=400, **keywords)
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
