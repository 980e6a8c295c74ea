"""Every test here uses the package as pip installs it from a wheel."""

import importlib
import os
import shutil
import subprocess
import sys

import pytest

from daemons import SOURCE


@pytest.fixture(scope="session")
def pip():
    """Builds with this Python's setuptools, so that nothing is downloaded."""

    def run(command, *arguments):
        offline = ["--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir"]
        subprocess.run([sys.executable, "-m", "pip", command, *offline, *arguments], check=True)

    return run


@pytest.fixture(scope="session")
def checkout(tmp_path_factory):
    """A git repository of the sources that the package needs."""
    folder = tmp_path_factory.mktemp("checkout")
    for part in ("client", "kernels/expr", "proto"):
        shutil.copytree(SOURCE / part, folder / part, ignore=shutil.ignore_patterns("build", "*.egg-info"))
    shutil.copy(SOURCE / "CMakeLists.txt", folder)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"]
    for command in ("init --quiet", "add .", "commit --quiet --message sources"):
        subprocess.run([*git, *command.split()], cwd=folder, check=True)
    return folder


@pytest.fixture(scope="session")
def wheel(pip, checkout, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    pip("wheel", "--wheel-dir", folder, checkout / "client/python")
    (path,) = folder.iterdir()
    return path


@pytest.fixture(scope="session")
def site(pip, wheel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    pip("install", "--target", folder, wheel)
    return folder


@pytest.fixture(scope="session")
def jm(site, daemon):
    sys.path.insert(0, str(site))
    return importlib.import_module("jm")


@pytest.fixture
def python(site, daemon):
    """Runs a Python of its own, which must succeed, and returns its output."""

    def run(*arguments, **variables):
        env = {**os.environ, "PYTHONPATH": str(site), "OPENBLAS_NUM_THREADS": "1", **variables}
        command = [sys.executable, *map(str, arguments)]
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0 and not done.stderr, done.stdout + done.stderr
        return done.stdout

    return run
