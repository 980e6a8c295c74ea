"""Every test here uses the package in the build folder."""

import importlib
import os
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, settings

from daemons import BUILD

SITE = BUILD / "python"

# The same few examples in every run. --hypothesis-profile=thorough draws many new ones.
settings.register_profile(
    "quick",
    max_examples=12,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("thorough", settings.get_profile("quick"), max_examples=300, derandomize=False)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def jm(daemon):
    sys.path.insert(0, str(SITE))
    return importlib.import_module("jm")


@pytest.fixture
def python(daemon):
    """Runs a Python of its own, which must succeed, and returns its output."""

    def run(*arguments, **variables):
        env = {**os.environ, "PYTHONPATH": str(SITE), "OPENBLAS_NUM_THREADS": "1", **variables}
        command = [sys.executable, *map(str, arguments)]
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0 and not done.stderr, done.stdout + done.stderr
        return done.stdout

    return run
