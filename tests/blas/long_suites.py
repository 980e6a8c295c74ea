"""Other projects' tests under libjmblas, with every valid call sent. They take too long for tests/run.

    python3 -m pytest tests/blas/long_suites.py [-k netlib|numpy|scipy|r_|octave]

That Python needs SciPy and hypothesis, and Rscript and octave-cli must be on the PATH; what is missing is
skipped. JM_TEST_DEVICE=cuda runs them on a GPU.
"""

import shutil
import sys

import pytest
from test_netlib import run_eigenvalue_tester, run_lapack_tester

from preload import FAILED, FORCED, jobs, preloaded, routes, run, solving_flags


@pytest.fixture
def solving(start_daemon):
    daemon = start_daemon(*solving_flags())
    yield daemon
    assert jobs(daemon)["failed"] == 0


def check_sent(log, routines):
    sent = routes(log)
    print(sum(count for (_, route), count in sent.items() if route == FORCED), "calls were sent")
    assert [routine for routine in routines.split() if not sent[routine, FORCED]] == []
    assert FAILED not in {route for _, route in sent}


@pytest.mark.parametrize("precision", "sdcz")
def test_netlib_linear_equations_past_two_blocks(solving, precision):
    sent = run_lapack_tester(solving, precision, [65, 132], least=20)
    assert sent[precision + "gelsd", FORCED]


@pytest.mark.parametrize("precision", "sdcz")
def test_netlib_eigenvalues(solving, precision):
    run_eigenvalue_tester(solving, precision, [1, 2, 5], [(1, 3), (3, 1), (5, 5)])
    run_eigenvalue_tester(solving, precision, [66], [(70, 66), (66, 70)])


@pytest.mark.parametrize(
    "package, routines",
    [
        ("numpy", "dgesv zgesv dpotrf dgeqrf dorgqr dsyevd zheevd dgesdd zgesdd dgelsd"),
        ("scipy", "dgetrf sgetrs dgetri cpotrf dpotrs dtrtrs dormqr dgels ssyevr zheevr cgesdd dgelsd dtrsm"),
    ],
)
def test_linalg_of(solving, tmp_path, package, routines):
    for module in (package, "hypothesis"):
        pytest.importorskip(module)
    tests = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-m",
        "not slow and not xslow",
        "--pyargs",
        f"{package}.linalg",
    ]
    done = run(tests, preloaded(solving.socket, JM_BLAS_MIN="0"), cwd=tmp_path, timeout=None)
    print(done.stdout.splitlines()[-1])
    check_sent(done.stderr, routines)


R = """
set.seed(1); n <- 150
near <- function(x, y) stopifnot(max(Mod(x - y)) < 1e-9 * max(Mod(y)))
a <- matrix(rnorm(n * n), n); p <- crossprod(a) + diag(n); z <- a + 1i * t(a)
near(a %*% solve(a), diag(n)); near(z %*% solve(z), diag(n))
r <- chol(p); near(t(r) %*% r, p); near(r %*% backsolve(r, a), a)
near(determinant(p)$modulus, 2 * sum(log(diag(r))))
e <- eigen(p); near(p %*% e$vectors, e$vectors %*% diag(e$values))
for (x in list(a[, 1:70], a[1:70, ], z)) { s <- svd(x); near(s$u %*% (s$d * Conj(t(s$v))), x) }
q <- qr(a, LAPACK = TRUE); near(qr.Q(q) %*% qr.R(q), a[, q$pivot])
"""

OCTAVE = """
randn("seed", 1); n = 150; svd_driver("gesdd");
for x = {randn(n), randn(n) + i * randn(n), single(randn(n))}
  a = x{1}; p = a' * a + eye(n); tall = a(:, 1:70); b = a(:, 71:72);
  near = @(x, y) assert(norm(x - y, 1) < 1e4 * eps(class(a)) * n * norm(y, 1));
  near(a * (a \\ b), b); near(p * (p \\ b), b); near(a * inv(a), eye(n));
  [l, u, order] = lu(a); near(l * u, order * a);
  r = chol(p); near(r' * r, p); near(r * (r \\ b), b);
  [q, r] = qr(tall); near(q * r, tall); near(tall' * tall * (tall \\ b), tall' * b);
  [u, s, v] = svd(tall'); near(u * s * v', tall');
end
"""


@pytest.mark.parametrize(
    "program, script, routines",
    [
        ("Rscript", R, "dgesv zgesv dpotrf dtrsm dgetrf dsyevr dgesdd zgesdd dormqr"),
        ("octave-cli", OCTAVE, "dgetrf zgetrs sgetri dpotrf zpotrs dtrtrs dgeqrf zungqr sgelsd dgesdd"),
    ],
    ids=["r_script", "octave"],
)
def test_program(solving, tmp_path, program, script, routines):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    (tmp_path / "script").write_text(script)
    done = run([program, tmp_path / "script"], preloaded(solving.socket, JM_BLAS_MIN="0"))
    check_sent(done.stderr, routines)
