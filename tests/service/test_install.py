"""jm as it is installed: by cmake --install, and from its Debian packages."""

import os
import re
import subprocess
import sys

import pytest

from daemons import BUILD, SOURCE

CHECKED_JOB = ["submit", "gemm", "--random", "64x32:32x16", "--check"]
FIRST_PROGRAM = SOURCE / "examples/first.c"


def run(*command, cwd="/", **env):
    result = subprocess.run(
        command,
        cwd=cwd,
        env={**os.environ, **env},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert result.returncode == 0, result.stdout
    return result.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    run("cmake", "--install", BUILD, "--prefix", folder)
    return folder


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("packages")
    run("cpack", "-B", folder, "-D", "CPACK_DEBIAN_COMPRESSION_TYPE=zstd", cwd=BUILD)
    return {run("dpkg-deb", "--field", file, "Package").strip(): file for file in folder.glob("*.deb")}


@pytest.fixture(scope="module")
def unpacked(packages, tmp_path_factory):
    folder = tmp_path_factory.mktemp("root")
    run("dpkg-deb", "--extract", packages["jm"], folder)
    return folder / "usr"


@pytest.fixture(params=["prefix", "unpacked"])
def tree(request):
    return request.getfixturevalue(request.param)


def under_daemon(tree, *command, **keywords):
    return run(tree / "bin/jmd", "--devices", "cpu", "--", *command, **keywords)


def test_a_job_runs_with_nothing_from_the_build_folder(tree):
    under_daemon(tree, tree / "bin/jmctl", *CHECKED_JOB)
    assert str(BUILD) not in run("ldd", tree / "bin/jmctl")


def test_jmctl_run_finds_the_installed_blas_library(tree):
    product = [sys.executable, "-c", "import numpy as np; np.ones((9, 8)) @ np.ones((8, 7))"]
    log = under_daemon(tree, tree / "bin/jmctl", "run", *product, JM_BLAS_MIN="0", JM_BLAS_LOG="1")
    assert "dgemm: 1 call, 0.000 Gflop, to cpu:0" in log
    assert str(BUILD) not in run("ldd", *tree.rglob("libjmblas.so"))


def test_a_program_builds_with_pkg_config(tree, tmp_path):
    (description,) = tree.rglob("jm.pc")
    flags = run("pkg-config", "--cflags", "--libs", "jm", PKG_CONFIG_PATH=str(description.parent)).split()
    run("cc", "-std=c11", "-Wall", "-Werror", FIRST_PROGRAM, "-o", "first", *flags, cwd=tmp_path)
    under_daemon(tree, tmp_path / "first", LD_LIBRARY_PATH=str(description.parents[1]))


def test_a_program_builds_with_cmake(prefix, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.16)
        project(first C)
        find_package(jm 0.1 REQUIRED)
        add_executable(first "{FIRST_PROGRAM}")
        target_link_libraries(first jm::jm)""")
    run("cmake", "-GNinja", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=tmp_path)
    run("cmake", "--build", "build", cwd=tmp_path)
    under_daemon(prefix, tmp_path / "build/first")


def test_gpu_workers_are_packaged_apart(packages, unpacked):
    kinds = {worker.name.removeprefix("jm-worker-") for worker in (BUILD / "lib/jm").glob("jm-worker-*")}
    assert set(packages) == {"jm"} | {f"jm-{kind}" for kind in kinds - {"cpu"}}
    assert [worker.name for worker in unpacked.rglob("jm-worker-*")] == ["jm-worker-cpu"]
    needs = run("dpkg-deb", "--field", packages["jm"], "Depends")
    assert "libuv1" in needs
    assert not re.search("cuda|nvidia|libze|openblas", needs)
    assert 'ExecStart="/usr/bin/jmd"' in (unpacked / "lib/systemd/system/jm.service").read_text()


@pytest.mark.parametrize("manager", ["system", "user"])
def test_systemd_finds_no_fault_with_the_units(prefix, manager, tmp_path):
    units = [prefix / "lib/systemd" / manager / name for name in ("jm.socket", "jm.service")]
    env = {"MANPATH": str(prefix / "share/man"), "XDG_RUNTIME_DIR": str(tmp_path)}
    assert run("systemd-analyze", f"--{manager}", "verify", *units, **env) == ""


@pytest.mark.skipif(not (BUILD / "lib/jm/jm-worker-cuda").exists(), reason="this build has no CUDA worker")
@pytest.mark.parametrize("manager", ["system", "user"])
def test_nvidias_setuid_helper_runs_outside_the_sandbox(prefix, manager):
    settings = (prefix / "lib/systemd" / manager / "jm.service.d/nvidia.conf").read_text()
    assert "\nExecStartPre=-+nvidia-modprobe --unified-memory" in settings


def test_the_drivers_cache_where_the_system_service_may_write(prefix):
    unit = (prefix / "lib/systemd/system/jm.service").read_text()
    made = re.search(r"^CacheDirectory=(.*)", unit, re.MULTILINE)[1].split()
    places = dict(re.findall(r"(\w+)=%C/(\S+)", unit))
    assert places["NEO_CACHE_DIR"] in made
    assert os.path.dirname(places["CUDA_CACHE_PATH"]) in made


def test_the_system_service_is_hardened(prefix):
    unit = prefix / "lib/systemd/system/jm.service"
    print(run("systemd-analyze", "security", "--offline=true", "--threshold=30", unit))


def test_the_manuals_have_every_command_and_flag(prefix):
    commands = re.findall(r"^  (\w+)  ", run(prefix / "bin/jmctl", "--help"), re.MULTILINE)
    assert "submit" in commands
    for program, *command in [["jmd"], *(["jmctl", command] for command in commands)]:
        manual = run("man", "--warnings", prefix / f"share/man/man1/{program}.1", MANWIDTH="130")
        assert "warning" not in manual
        help_text = run(prefix / "bin" / program, *command, "--help")
        assert all(
            word in manual for word in [*re.findall(r"--[a-z-]+", help_text), help_text.splitlines()[0]]
        )


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("jmctl s", "selftest start status submit"),
        ("jmctl ru", "run"),
        ("jmctl submit g", "gemm"),
        ("jmctl status --p", "--prometheus"),
        ("jmctl submit gemm --precision t", "tf32"),
        ("jmctl submit gemm A", ""),
        ("jmd --max-co", "--max-compiles --max-connections"),
    ],
)
def test_bash_completes(prefix, line, expected):
    script = f"""
        . "{prefix}/share/bash-completion/completions/$1"
        COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
        _$1 "$1" "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"
        echo "${{COMPREPLY[@]}}" """
    offers = run("bash", "-c", script, "-", *line.split(), PATH=f"{prefix}/bin:{os.environ['PATH']}")
    assert sorted(offers.split()) == expected.split()
