"""Netlib's level-3 and LAPACK testers, from Debian's packages, with every valid call sent to the daemon.

The testers exit 0 when they fail, and would pass with no call offloaded. So their verdicts are read,
and the calls that they count are matched with the daemon's jobs.
"""

import re
import shutil

import pytest

from daemons import JMCTL
from preload import (
    FAILED,
    FORCED,
    LIBRARY,
    REFERENCE_BLAS,
    REFERENCE_LAPACK,
    SMALL,
    SYSTEM_LIBRARIES,
    jobs,
    need,
    preloaded,
    routes,
    run,
    solving_flags,
)

PBLAS = SYSTEM_LIBRARIES / "scalapack/openmpi-tests/PBLAS"
MPIRUN = (
    "/usr/bin/mpirun.openmpi --allow-run-as-root --oversubscribe --bind-to none "
    "--mca pml ob1 --mca btl self,vader --mca oob_tcp_if_include lo --mca mpi_yield_when_idle 1"
).split()


def named(precision, names, complex_names):
    return [precision + name for name in names.split() + (complex_names.split() if precision in "cz" else [])]


@pytest.mark.parametrize("precision", "sdcz")
@pytest.mark.parametrize("interface", ["fortran", "cblas"])
def test_level_3_tester(start_daemon, tmp_path, interface, precision):
    fortran = interface == "fortran"
    tester = need(REFERENCE_BLAS / (f"xblat3{precision}" if fortran else f"x{precision}cblat3"))
    settings = (REFERENCE_BLAS / (f"{precision}blat3.in" if fortran else f"{precision}in3")).read_text()
    daemon = start_daemon("--threads", 1)
    env = preloaded(daemon.socket, JM_BLAS_MIN="0", LD_LIBRARY_PATH=str(REFERENCE_BLAS))
    done = run([tester], env, input=settings, cwd=tmp_path)
    verdict = (tmp_path / f"{precision}blat3.out").read_text() if fortran else done.stdout

    assert not re.search(r"FAIL|FATAL|SUSPECT|\*\*\*", verdict), verdict
    sent = routes(done.stderr)
    products = named(precision, "gemm syrk", "herk")
    for routine in products + named(precision, "symm trmm trsm syr2k", "hemm her2k"):
        assert re.search(rf"(?i){routine} +PASSED THE TESTS OF ERROR-EXITS", verdict), verdict
        counts = re.findall(rf"(?i){routine} +PASSED THE .*COMPUTATIONAL TESTS \( *(\d+) CALLS", verdict)
        assert len(counts) == (1 if fortran else 2), verdict
        idle = 0 if routine in products else sent[routine, SMALL]  # an empty matrix, or alpha 0
        assert sent[routine, FORCED] + idle == sum(map(int, counts)) > 1000
        assert sent[routine, FORCED] > 500
    counts = jobs(daemon)
    assert counts["done"] >= sum(calls for (_, route), calls in sent.items() if route == FORCED)
    assert counts["failed"] == 0


def lapack_settings(precision, sizes):
    """The testers take sizes up to 132, and libjmblas's blocks are 64 wide."""
    lists = [sizes, sizes, [3], [20]]  # M, N, NRHS and NB
    lines = ["Title", *(line for values in lists for line in (len(values), " ".join(map(str, values))))]
    lines += [1, 1, 50, 30.0, "T", "T", "T"]  # NX, one rank, the threshold, and what to test
    paths = {"GE": 11, "PO": 9, "TR": 18, "QR": 8, "LS": 6}  # with all their types of matrix
    lines += [f"{precision.upper()}{path} {types}" for path, types in paths.items()]
    return "".join(f"{line}\n" for line in lines)


def run_lapack_tester(daemon, precision, sizes, least):
    libraries = f"{REFERENCE_BLAS}:{REFERENCE_LAPACK}"
    env = preloaded(daemon.socket, JM_BLAS_MIN=str(least), LD_LIBRARY_PATH=libraries)
    done = run(
        [need(REFERENCE_LAPACK / f"xlintst{precision}")],
        env,
        input=lapack_settings(precision, sizes),
        timeout=None,
    )
    assert not re.search(r"fail|\*\*\*", done.stdout), done.stdout
    assert (
        done.stdout.count("passed the threshold") == done.stdout.count("passed the tests of the error") == 7
    )
    sent = routes(done.stderr)
    qr = "orgqr ormqr" if precision in "sd" else "ungqr unmqr"
    for routine in named(precision, f"trtrs potrf potrs posv getrf getrs gesv getri geqrf gels {qr}", ""):
        assert sent[routine, FORCED], routine
    assert FAILED not in {route for _, route in sent}
    return sent


@pytest.mark.parametrize("precision", "sdcz")
def test_lapack_tester(start_daemon, precision):
    run_lapack_tester(start_daemon("--threads", 1), precision, [67], least=20)


def run_eigenvalue_tester(daemon, precision, orders, shapes):
    """Runs the tests of the drivers alone, with all their types of matrix."""

    def listed(values):
        return " ".join(map(str, values))

    blocking, choices = [1, 20, 2, 1], ["50.0", "F", "T", "T", 1]  # NB, NBMIN and NX; then what to test
    symmetric = ["SEP", len(orders), listed(orders), *blocking, *choices, "SEP 21"]
    general = ["SVD", len(shapes), *map(listed, zip(*shapes)), *blocking, 2, *choices, "SVD 16"]
    libraries = f"{REFERENCE_BLAS}:{REFERENCE_LAPACK}"
    env = preloaded(daemon.socket, JM_BLAS_MIN=str(min(orders)), LD_LIBRARY_PATH=libraries)
    real = precision in "sd"
    for lines, routines in [(symmetric, "syevd syevr" if real else "heevd heevr"), (general, "gesdd")]:
        settings = "".join(f"{line}\n" for line in lines)
        done = run([need(REFERENCE_LAPACK / f"xeigtst{precision}")], env, input=settings)
        assert not re.search(r"fail|\*\*\*", done.stdout), done.stdout
        assert "drivers  passed the threshold" in done.stdout, done.stdout
        sent = routes(done.stderr)
        assert all(sent[routine, FORCED] for routine in named(precision, routines, "")), sent
        assert FAILED not in {route for _, route in sent}


@pytest.mark.parametrize("precision", "dc")
def test_eigenvalue_tester(start_daemon, precision):
    run_eigenvalue_tester(start_daemon(*solving_flags()), precision, [9], [(11, 9), (9, 11)])


def run_pblas_tester(precision, folder, ranks):
    """`ranks` has the words before the tester, for each pair of ranks."""
    tester = need(PBLAS / f"{precision}pb3tst")
    shutil.copy(PBLAS / f"P{precision.upper()}BLAS3TST.dat", folder)
    groups = [word for words in ranks for word in (":", "-np", 2, *words, tester)]
    done = run([*MPIRUN, *groups[1:]], {"JM_BLAS_MIN": "0", "JM_SOCKET": str(folder / "none")}, cwd=folder)
    summary = re.findall(r"\|\s+(P\w+)\s+(\d+)\s+(\d+)\s+(\d+)\s+(\d+)", done.stdout)
    assert f"P{precision.upper()}GEMM" in [name for name, *_ in summary], done.stdout
    for name, total, passed, failed, skipped in summary:
        assert (passed, failed, skipped) == (total, "0", "0"), name
    sent = routes(done.stderr)
    assert {route for _, route in sent} <= {FORCED, SMALL}
    return sum(calls for (_, route), calls in sent.items() if route == FORCED)


@pytest.mark.parametrize("precision", "dc")
def test_pblas_with_ranks_on_two_daemons(start_daemon, tmp_path, precision):
    daemons = [start_daemon("--threads", 1) for _ in range(2)]
    ranks = [["env", f"LD_PRELOAD={LIBRARY}", f"JM_SOCKET={daemon.socket}"] for daemon in daemons]
    calls = run_pblas_tester(precision, tmp_path, ranks)
    counts = [jobs(daemon) for daemon in daemons]
    assert all(count["done"] > 100 and count["failed"] == 0 for count in counts)
    assert sum(count["done"] for count in counts) >= calls


def test_pblas_under_jmctl_run(tmp_path):
    assert run_pblas_tester("s", tmp_path, [[JMCTL, "run", "--"]] * 2) > 200
