"""Programs built from release 0.1.0 run against today's daemon, with their own libjm and with today's."""

import subprocess

import pytest

from daemons import BUILD, SOURCE

RELEASE = "c841b72126a8f78f83fa47e56764fe78fcc00b2e"
PROGRAMS = {
    "example-first": "examples/first",
    "example-tiles": "examples/tiles",
    "test_api_buffers": "tests/bin/test_api_buffers",
    "test_api_jobs": "tests/bin/test_api_jobs",
    "tour": "tests/bin/tour",
}


@pytest.fixture(scope="module")
def old_build(tmp_path_factory):
    git = ["git", "-C", SOURCE]
    if subprocess.run([*git, "cat-file", "-e", RELEASE]).returncode:
        pytest.skip("the release's commit is not in this copy's history")
    folder = tmp_path_factory.mktemp("release")
    subprocess.run(
        ["tar", "-xC", folder], input=subprocess.check_output([*git, "archive", RELEASE]), check=True
    )
    options = ["-DJM_CUDA=OFF", "-DJM_ZE=OFF", "-DCMAKE_BUILD_TYPE=Debug"]
    subprocess.run(["cmake", "-GNinja", "-Bbuild", *options], cwd=folder, check=True)
    subprocess.run(["ninja", "-Cbuild", *PROGRAMS], cwd=folder, check=True)
    return folder / "build"


@pytest.mark.parametrize("library", ["old", "new"])
@pytest.mark.parametrize("program", PROGRAMS.values())
def test_an_old_program_runs(old_build, start_daemon, program, library):
    folder = (old_build if library == "old" else BUILD) / "lib"
    env = {**start_daemon().env, "LD_LIBRARY_PATH": str(folder)}
    assert str(folder) in subprocess.check_output(["ldd", old_build / program], env=env, text=True)
    subprocess.run([old_build / program], env=env, check=True, timeout=300)
