"""bool arrays, and which outputs are masks."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

X = np.array([-2, 0, 1, 3])
M = np.uint8([255, 0, 2, 0]).view(bool)  # any byte but zero is true
T = np.array([True, False, True, False])


@pytest.mark.parametrize(
    "program, expected",
    [
        ("y = x > 0", X > 0),
        ("y = x != 1", X != 1),
        ("y = (x << 1 == 2)", X == 1),
        ("y = !x", X == 0),
        ("y = ~!-x", X != 0),
        ("y = ~m", ~T),
        ("y = m", T),
        ("y = m & x > 0 | x == 0", T & (X > 0) | (X == 0)),
        ("y = x && x - 1", (X != 0) & (X != 1)),
        ("y = isnan (sqrt(x))", X < 0),
        ("y = bool(x)", X != 0),
        ("y = max(m, x > 1e-3)", T | (X > 0)),
        ("y = x < 0 ? m : x > 1 ? !m : x == 0", np.array([True, True, False, True])),
        ("t = x >= 0\ny = t; y ^= m;", (X >= 0) ^ T),
        ("y = clamp(x > 0, m, +m)", T),
        *((f"y = {name}(m)", T) for name in ("real", "conj", "floor", "ceil", "trunc", "round", "rint")),
        ("y = x >> 1", X >> 1),
        ("y = ~x", ~X),
        ("y = !x + 1", (X == 0) + 1),
        ("y = (x > 0) * x", (X > 0) * X),
        ("y = x & m", X & T),
        ("y = x > 0 ? x : m", np.where(X > 0, X, T)),
        ("y = ~m ? x : 0", np.where(~T, X, 0)),
        ("y = min(m, x)", np.minimum(T, X)),
        ("y = x > 0; y += m", (X > 0) + 1 * T),
        ("y = -m", -np.int32(T)),
        ("y = 300*m", 300 * np.int32(T)),
    ],
)
def test_only_a_truth_value_gives_a_mask(jm, program, expected):
    given = {name: array for name, array in (("x", X), ("m", M)) if name in program.replace("max", "")}
    assert_array_equal(jm.apply(program, **given), expected, strict=True)


@pytest.mark.parametrize("device", ["host", "auto"])
def test_a_mask_selects_elements(jm, device):
    mask, doubled = jm.apply("m = x > 0; y = 2*x", x=jm.array(X, device=device))
    assert_array_equal(X[mask], [1, 3])
    assert_array_equal(np.asarray(doubled), 2 * X, strict=True)
    assert_array_equal(np.asarray(jm.array(M, device=device)), T, strict=True)


@pytest.mark.parametrize("device", ["host", "auto"])
@pytest.mark.parametrize("on", [True, False, np.True_])
def test_a_single_truth_value_is_a_bool_too(jm, device, on):
    x = jm.array(X, device=device)
    assert_array_equal(np.asarray(jm.apply("y = x > 0 & on", x=x, on=on)), (X > 0) & on, strict=True)
    assert_array_equal(np.asarray(jm.apply("y = ~on ? x : 0", x=x, on=on)), X * (not on), strict=True)
    assert np.asarray(jm.matmul(x, x, apply="d = on ? acc : 1", on=on)) == (14 if on else 1)
    assert np.asarray(jm.matmul(x, x, alpha=on)) == 14 * on


def test_a_store_to_bool_writes_zero_or_one(jm):
    assert_array_equal(jm.apply("y = x", x=X, dtype=bool).view(np.uint8), [1, 0, 1, 1])
    assert_array_equal(jm.apply("y = x > 0", x=X, dtype="f4"), np.float32(X > 0), strict=True)


@pytest.mark.parametrize("device", ["host", "auto"])
def test_products_count_masks_and_make_them(jm, device):
    mask = jm.array(M, device=device)
    assert np.asarray(mask @ mask) == 2
    assert np.asarray(mask @ np.float32(X)) == -1
    square = np.float32([[1, -2], [3, 4]])
    made = jm.matmul(jm.array(square, device=device), square, apply="d = acc > 0")
    assert_array_equal(np.asarray(made), square @ square > 0, strict=True)
