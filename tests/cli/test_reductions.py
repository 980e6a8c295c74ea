"""Reductions and lookups through jmctl, against NumPy. tests/ze runs these on its driver too."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

RANDOM = np.random.default_rng(1)


def outputs(jmctl, names, *arguments, **operands):
    jmctl.submit(*arguments, *(f"-o{name}={name}-out.npy" for name in names), **operands)
    return [jmctl.load(f"{name}-out.npy") for name in names]


def top_indices(x, k):
    """NaN is greatest, and the first of equals wins."""
    order = np.lexsort((-x.astype(np.float64), ~np.isnan(x)), axis=-1)
    return order[..., :k]


@pytest.mark.parametrize("prefix, axis", [("row", -1), ("col", -2)])
@pytest.mark.parametrize(
    "shape, dtype", [((2, 5, 700), np.float32), ((300, 3), np.int8), ((1, 1), np.float64)]
)
def test_every_kind(jmctl, whole_numbers, prefix, axis, shape, dtype):
    x = whole_numbers(*shape, dtype=dtype)
    kinds = ["sum", "max", "min", "argmax", "argmin", "mean"]
    program = "; ".join(f"{kind} = {prefix}_{kind}(x)" for kind in [*kinds, "logsumexp"])
    *exact, mean, logsumexp = outputs(jmctl, [*kinds, "logsumexp"], "apply", program, x=x)
    for kind, found in zip(kinds, exact, strict=False):
        assert_array_equal(found, getattr(np, kind)(x, axis=axis, keepdims=True), strict=True, err_msg=kind)
    assert_allclose(mean, x.mean(axis, keepdims=True), rtol=1e-6)
    assert_allclose(logsumexp, np.log(np.exp(np.float64(x)).sum(axis, keepdims=True)), rtol=1e-5)
    assert mean.dtype == logsumexp.dtype == x.mean().dtype


def test_nan_infinities_and_ties(jmctl):
    x = np.zeros((5, 600), np.float32)
    x[0, [7, 400]], x[1], x[2, [300, 599]], x[3, 0] = np.nan, -np.inf, np.inf, -0.0
    x[4] = np.arange(600)
    program = "m = row_max(x); i = row_argmax(x); j = row_argmin(x); s = row_logsumexp(x)"
    m, i, j, s = outputs(jmctl, "mijs", "apply", program, x=x)
    assert_array_equal(np.hstack([m, i, j]), np.transpose([x.max(1), x.argmax(1), x.argmin(1)]))
    assert_allclose(s[:, 0], [np.nan, -np.inf, np.inf, np.log(600), 599 - np.log(1 - np.exp(-1))], rtol=1e-6)
    t, i = outputs(jmctl, "ti", "apply", "t = row_top(x, 3); i = row_argtop(x, 3)", x=x)
    assert i.tolist() == [[7, 400, 0], [0, 1, 2], [300, 599, 0], [0, 1, 2], [599, 598, 597]]
    assert_array_equal(t, np.take_along_axis(x, i, 1))


@pytest.mark.parametrize("length, k", [(1, 1), (260, 10), (300, 300), (2000, 100), (9000, 4096)])
def test_top(jmctl, length, k):
    x = RANDOM.integers(-50, 50, (3, length)).astype(np.float16)
    t, i = outputs(jmctl, "ti", "apply", f"t = row_top(x, {k}); i = row_argtop(x, {k})", x=x)
    assert_array_equal(i, top_indices(x, k), strict=True)
    assert_array_equal(t, np.take_along_axis(x, i, 1), strict=True)


@pytest.mark.parametrize("options", [(), ("--layout", "x=ba,y=ba"), ("--repeat", 2)])
def test_reductions_feed_one_another(jmctl, options):
    x, g = RANDOM.standard_normal((6, 333), np.float32), RANDOM.standard_normal(333, np.float32)
    softmax = jmctl.apply("e = exp(x - row_max(x)); y = e / row_sum(e)", *options, x=x)
    assert_allclose(softmax, np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-5)
    program = "c = x - row_mean(x); y = c * rsqrt(row_mean(c*c) + eps) * g"
    normed = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5) * g
    assert_allclose(jmctl.apply(program, *options, x=x, g=g, eps=1e-5), normed, atol=1e-5)


def test_a_reduction_runs_over_its_own_argument(jmctl, whole_numbers):
    x, w, c = whole_numbers(2, 4, 9), whole_numbers(4, 5), whole_numbers(4, 1)
    program = "s = row_sum(w); t = col_sum(row_sum(x)); u = row_sum(c) + row_sum(w * col); y = x * s"
    s, t, u, y = outputs(jmctl, "stuy", "apply", program, x=x, w=w, c=c)
    assert_array_equal(s, w.sum(1, keepdims=True), strict=True)
    assert_array_equal(t, x.sum((1, 2), keepdims=True), strict=True)
    assert_array_equal(u, c + w @ np.arange(5.0)[:, None], strict=True)
    assert_array_equal(y, x * s, strict=True)


def test_sums_are_wide(jmctl):
    x = np.full((1, 70000), 2**31 - 1, np.int32)
    assert jmctl.apply("y = row_sum(x)", x=x).tolist() == [[70000 * (2**31 - 1)]]
    assert jmctl.apply("y = row_max(x + x) + row_sum(x > 0)", x=x).tolist() == [[2**32 - 2 + 70000]]
    assert jmctl.apply("y = row_sum(x)", x=np.ones(70000, np.float16)).tolist() == [70000]
    assert jmctl.apply("y = row_mean(x + 2i) + row_sum(imag(x + 1i))", x=np.float32([1, 2, 6])) == [6 + 2j]


def test_empty_axes(jmctl):
    empty = np.zeros((2, 0), np.float32)
    s, m, c = outputs(jmctl, "smc", "apply", "s = row_sum(x); m = row_mean(x); c = col_max(x)", x=empty)
    assert_array_equal(np.hstack([s, m]), [[0, np.nan]] * 2)
    assert c.shape == (1, 0)
    assert "'x' has no columns" in jmctl.refusal("apply", "y = row_max(x)", x=empty)
    assert (
        jmctl.gemm("--apply", "d = row_sum(acc + 1)", a=empty, b=np.zeros((0, 7), np.float32)).tolist()
        == [[7]] * 2
    )


@pytest.mark.parametrize("queries", [(5, 24), (24,)])
def test_search(jmctl, whole_numbers, queries):
    a, b = whole_numbers(*queries), whole_numbers(24, 900)
    program = "s = row_top(acc, 10); i = row_argtop(acc, 10)"
    s, i = outputs(jmctl, "si", "gemm", "--apply", program, "--type", "a=bf16,b=bf16", a=a, b=b)
    assert_array_equal(i, top_indices(a @ b, 10), strict=True)
    assert_array_equal(s, np.take_along_axis(a @ b, i, -1), strict=True)


def test_each_point_becomes_its_nearest_centre(jmctl, whole_numbers):
    points, centres = whole_numbers(40, 8), whole_numbers(70, 8)
    norms = (centres**2).sum(1)
    program = "d = take(centres, row_argmin(norms - 2*acc))"
    found = jmctl.gemm("--apply", program, a=points, b=centres.T, centres=centres, norms=norms)
    assert_array_equal(found, centres[(norms - 2 * points @ centres.T).argmin(1)], strict=True)


@pytest.mark.parametrize("options", [(), ("--repeat", 2), ("--repeat", 2, "--layout", "table=vnni")])
def test_take(jmctl, whole_numbers, options):
    table, position = whole_numbers(51, 6, dtype=np.float16), whole_numbers(4, 6)
    ids = np.int16([0, 50, -1, -51, 7, 7, 8, 9]).reshape(2, 4, 1)
    found = jmctl.apply("y = take(table, ids) + position", *options, table=table, ids=ids, position=position)
    assert_array_equal(found, table[ids[..., 0]] + position, strict=True)


@pytest.mark.parametrize("options", [(), ("--repeat", 2)])
@pytest.mark.parametrize("bad", [np.int8(5), np.int8(-6), np.int64(-(2**63)), np.uint64(2**64 - 1)])
def test_a_bad_index_fails_the_job(jmctl, options, bad):
    given = {"table": np.ones((5, 3)), "ids": np.array([[0], [bad]], bad.dtype)}
    done = jmctl.submit("apply", "y = take(table, ids)", "-oy=y.npy", *options, status=1, **given)
    assert "outside its table" in done.stderr
    assert "y.npy" not in jmctl.files()


def test_the_report_gives_each_output_its_shape(jmctl):
    program = "s = row_sum(acc); t = col_max(acc)"
    a, b = np.float32([[1], [2]]), np.float32([[3, 4, 5]])
    report = jmctl.report("gemm", "--apply", program, a=a, b=b)
    assert report["operands"]["s"] == {"type": "f32", "shape": [2, 1], "values": [[12], [24]]}
    assert report["operands"]["t"] == {"type": "f32", "shape": [1, 3], "values": [[6, 8, 10]]}
    assert report["gflops"] * report["seconds"] == pytest.approx(12e-9)
    assert "k is 4, but the rows have only 3" in jmctl.refusal(
        "gemm", "--apply", "d = row_top(acc, 4)", a=a, b=b
    )
