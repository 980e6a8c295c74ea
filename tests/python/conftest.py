"""Every test here uses the package in the build folder."""

import importlib
import os
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, settings

from daemons import BUILD, Daemon

SITE = BUILD / "python"

# The same few examples in every run. --hypothesis-profile=thorough draws many new ones.
settings.register_profile(
    "quick",
    max_examples=4,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("thorough", settings.get_profile("quick"), max_examples=60, derandomize=False)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help='make "auto" an NVIDIA GPU')


def pytest_configure(config):
    if config.getoption("gpu", False) and not os.path.exists("/dev/nvidiactl"):
        pytest.exit("there is no NVIDIA GPU", 77)  # which ctest reports as a skip


@pytest.fixture(scope="session")
def gpu_daemon():
    shared = Daemon("--devices", "cuda")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JM_SOCKET", shared.socket)
        yield shared
    shared.stop()


@pytest.fixture(scope="session")
def jm(request):
    request.getfixturevalue("gpu_daemon" if request.config.getoption("gpu", False) else "daemon")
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
