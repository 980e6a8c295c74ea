"""What programs compute, against NumPy and Python: the reference shares jm's parser, and these do not."""

import math
import re

import numpy as np
import pytest

INF, NAN = math.inf, math.nan


@pytest.fixture
def evaluate(apply):
    """Returns the value of each expression, keyed by its text."""

    def run(expressions, **given):
        expressions, results = list(expressions), []
        for first in range(0, len(expressions), 12):
            some = expressions[first : first + 12]
            names = [f"out{i}" for i in range(len(some))]
            program = "; ".join(f"{name} = {text}" for name, text in zip(names, some, strict=True))
            used = {name: value for name, value in given.items() if re.search(rf"\b{name}\b", program)}
            results += apply(program, names, **used)
        return dict(zip(expressions, results, strict=True))

    return run


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


def assert_exact(results, expected):
    for text, values in expected.items():
        np.testing.assert_array_equal(results[text].tolist(), values, err_msg=text)


def test_precedence_is_that_of_c(evaluate):
    expected = {
        "x + 2 * x": 18,
        "x - 3 - 2": 1,
        "x / 4 / 2": 0.75,
        "-x % 4": -2,
        "x * 5 % 4": 2,
        "1 << x - 4": 4,
        "x >> 1 < 4": 1,
        "x < 7 == 1": 1,
        "x & 4 == 4": 0,
        "x | 1 ^ 3 & 2": 7,
        "x || 0 && 0": 1,
        "x && 2": 1,
        "!x + 1": 1,
        "~x * 2": -14,
        "x ? 1 : 0 ? 2 : 3": 1,
        "x > 9 ? 1 : x > 3 ? 2 : 3": 2,
        "x >= 6": 1,
        "x <= 5": 0,
        "(x > 7) > -1": 1,
        "- -x + +1": 7,
        "x + 0x10 + 1e1 + .5": 32.5,
        "x + 7 / 2": 9.5,
        "x + div(-7, 2) + -7 % 2 + (-7 >> 1) + (5 ^ 1 | 8 & ~0) + min(1, 2) - max(1, 2) + abs(-3)": 12,
    }
    assert_exact(evaluate(expected, x=np.array([6], np.int32)), {text: [v] for text, v in expected.items()})


def test_sign_rsqrt_where_and_comments(evaluate):
    x, n = np.float32([-INF, -2, 0, 0.25, INF, NAN]), np.int8([-128, -1, 0, 1, 127, 5])
    u = np.uint64([0, 1, 2**63, 2**64 - 1, 0, 7])
    expected = {
        "sign(x)": np.sign(x),
        "sign(n)": np.sign(n),
        "sign(u)": np.sign(u),
        "rsqrt(x)": [NAN, NAN, INF, 2, 0, NAN],
        "where(n, x, 7)": np.where(n, x, 7),
        "x # + 1; y = ( é\n + 2": x + 2,
    }
    assert_exact(evaluate(expected, x=x, n=n, u=u), expected)


def test_integers_wrap_and_never_trap(evaluate):
    low, high = -(2**31), 2**31 - 1
    expected = {
        "x + y": [high, low, -7, 39],
        "div(x, y)": [low, high, 0, 0],
        "x % y": [0, 0, 0, 7],
        "x << y": [0, -2, -7, 0],
        "x >> y": [-1, high >> 1, -7, 0],
        "abs(x)": [low, high, 7, 7],
        "x + 2147483648": [0, 2**32 - 1, 2**31 - 7, 2**31 + 7],
        "x * k": [low * 2**32, high * 2**32, -7 * 2**32, 7 * 2**32],
        "u8(x)": [0, 255, 0, 7],
        "x / y": [2.0**31, high, -INF, 7 / 32],
    }
    x, y = np.array([low, high, -7, 7], np.int32), np.array([-1, 1, 0, 32], np.int32)
    assert_exact(evaluate(expected, x=x, y=y, k=2**32), expected)


def test_64_bit_integers_stay_exact(evaluate):
    values = [2**64 - 1, 2**63, 2**53 + 1, 0]
    expected = {
        "u + k": [(v + 2**53 + 1) % 2**64 for v in values],
        "u & ~15": [v & ~15 for v in values],
        "u & (1 << n) - 1": [v & 2**40 - 1 for v in values],
        "u == k": [0, 0, 1, 0],
        "u > s": [1, 1, 1, 0],
        "s < u": [1, 1, 1, 0],
        "u <= s": [0, 0, 0, 1],
        "u != -1": [1, 1, 1, 1],
        "u >> s": [0, 0, 2**52, 0],
        "18446744073709551615 - u": [2**64 - 1 - v for v in values],
    }
    u, s = np.array(values, np.uint64), np.array([-1, 2**63 - 1, 1, 0], np.int64)
    results = evaluate(expected, u=u, s=s, k=2**53 + 1, n=40)
    assert {text: result.tolist() for text, result in results.items()} == expected


def test_statements_run_in_order(apply):
    x, y = np.array([1, 2], np.float32), np.array([10, 20], np.float32)
    x_after, y_after = apply("t = x + y; y = x - y;\r\nx = t\n  * 2\nx += y;", "xy", x=x, y=y)
    assert x_after.tolist() == [13, 26]
    assert y_after.tolist() == [-9, -18]


def test_a_written_operand_reads_as_stored(apply):
    x = np.array([2.5, 300.25, NAN], np.float32)
    q, residue = apply("q = x; r = x - q", "qr", "--type", "q=s8", x=x)
    assert q.tolist() == [2, 127, 0]
    np.testing.assert_array_equal(residue, [0.5, 173.25, NAN])


def test_a_store_rounds_once(apply):
    just_past_a_tie = 1 + 2**-11 + 2**-40
    program = f"p = x; q = k; r = {just_past_a_tie!r}"
    results = apply(
        program, "pqr", "--type", "p=f16,q=f16,r=f16", x=np.array([just_past_a_tie]), k=just_past_a_tie
    )
    assert [result.tolist() for result in results] == [[1 + 2**-10]] * 3


def test_coordinates_and_shadowing(apply):
    x = np.zeros((2, 3, 4, 5), np.int32)
    (y,) = apply("y = x + (batch * 4 + row) * 5 + col", "y", x=x)
    np.testing.assert_array_equal(y, np.arange(x.size).reshape(x.shape))
    (y,) = apply("exp = row + 1; y = exp * pi", "y", row=np.array([1.0, 2.0]), pi=10)
    assert y.tolist() == [20, 30]


def each(function):
    def safe(value):
        try:
            return function(value)
        except (OverflowError, ValueError):
            return NAN

    return np.vectorize(safe, otypes=[float])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_real_functions(evaluate, dtype):
    values = np.array([-7.25, -2.5, -0.5, 0.3, 0.5, 0.99, 1.5, 2.5, 20.125, NAN], dtype)
    narrow_x, narrow_y = (grid.ravel() for grid in np.meshgrid(values, values))
    x, y = narrow_x.astype(float), narrow_y.astype(float)
    alike = (
        "abs fabs sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh floor ceil trunc"
    )
    expected = {f"{name}(x)": getattr(np, name)(x) for name in [*alike.split(), "rint", "isnan", "isfinite"]}
    expected |= {f"a{name}(x)": getattr(np, f"arc{name}")(x) for name in "sin cos tan sinh cosh tanh".split()}
    expected |= {f"{name}(x, y)": getattr(np, name)(x, y) for name in "hypot fmod fmin fmax".split()}
    expected |= {f"{name}(x)": each(getattr(math, name))(x) for name in "erf erfc lgamma".split()}
    expected |= {
        "tgamma(x)": each(math.gamma)(x),
        "round(x)": np.copysign(np.floor(abs(x) + 0.5), x),
        "nearbyint(x)": np.rint(x),
        "pow(x, y)": x**y,
        "pow(x, 2)": x * x,
        "atan2(x, y)": np.arctan2(x, y),
        "remainder(x, 2)": x - 2 * np.rint(x / 2),
        "x % y": np.fmod(x, y),
        "div(x, 2)": np.trunc(x / 2),
        "copysign(x, -1)": -abs(x),
        "signbit(relu(x) > 0 ? 1.0 : -0.0)": ~(x > 0),
        "isinf(x / 0)": ~np.isnan(x),
        "fma(x, y, 100)": x * y + 100,
        "fdim(x, y)": np.maximum(x - y, 0),
        "min(x, y)": np.minimum(x, y),
        "max(x, y)": np.maximum(x, y),
        "clamp(x, -1, y)": np.minimum(np.maximum(x, -1), y),
        "relu(x)": np.maximum(x, 0),
        "sigmoid(x)": 1 / (1 + np.exp(-x)),
        "silu(x)": x / (1 + np.exp(-x)),
        "gelu(x)": x * (1 + each(math.erf)(x / math.sqrt(2))) / 2,
        "gelu_tanh(x)": x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
        "arg(x)": np.angle(x),
        "norm(x) + imag(x) + real(x) - conj(x)": x * x,
        "x * (sqrt(2 / pi) + exp(1) + log(2) + pow(2, 0.5))": x
        * (math.sqrt(2 / math.pi) + math.e + math.log(2) + 2**0.5),
    }
    tolerance = 20 * np.finfo(dtype).eps
    for text, result in evaluate(expected, x=narrow_x, y=narrow_y).items():
        np.testing.assert_allclose(result, expected[text].astype(float), tolerance, tolerance, err_msg=text)


def test_narrow_roundings(evaluate):
    expected = {
        "round_to_tf32(x)": [1, 1 + 2**-9, 500, 70016, -INF, NAN],
        "bf16(x)": [1, 1, 500, 70144, -INF, NAN],
        "f16(x)": [1, 1 + 2**-9, 500, INF, -INF, NAN],
        "e4m3(x)": [1, 1, 448, 448, -448, NAN],
        "e5m2(x)": [1, 1, 512, INF, -INF, NAN],
        "s16(x)": [1, 1, 500, 32767, -32768, 0],
    }
    x = np.array([1 + 2**-11, 1 + 3 * 2**-11, 500, 70000, -INF, NAN], np.float32)
    assert_exact(evaluate(expected, x=x), expected)


def complex_grid(dtype, *extra):
    """Both sides of every branch cut, the branch points and their neighbours, and extreme magnitudes."""
    limits = np.finfo(dtype)
    sizes = [0, limits.smallest_subnormal, limits.tiny, 1e-20, 1e-4, 0.5, 1 - limits.eps, 1, 1 + limits.eps]
    sizes += [math.pi / 2, 3, 30, 89, 710, 1e20, limits.max / 3, limits.max, *extra]
    parts = np.array([sign * size for size in sizes for sign in (1.0, -1.0)], limits.dtype)
    z = np.empty((parts.size, parts.size), dtype)
    z.real, z.imag = parts[:, None], parts
    return z.ravel()


def assert_close(text, z, result, expected):
    """Within 32 ulps of the magnitude, wherever the type can hold the result."""
    limits = np.finfo(result.dtype)
    holds = np.maximum(abs(expected.real), abs(expected.imag)) < limits.max * 0.99
    wrong = holds & ~(abs(result - expected) <= 32 * limits.eps * abs(expected) + limits.tiny)
    assert holds.sum() > z.size / 3
    assert not wrong.any(), f"{text} at {z[wrong][:4]}: {result[wrong][:4]}, not {expected[wrong][:4]}"


COMPLEX_FUNCTIONS = {
    name: getattr(np, name) for name in "sqrt exp log log10 sin cos tan sinh cosh tanh".split()
}
COMPLEX_FUNCTIONS |= {f"a{name}": getattr(np, f"arc{name}") for name in "sin cos tan sinh cosh tanh".split()}
COMPLEX_FUNCTIONS |= {"abs": np.abs, "arg": np.angle, "conj": np.conj, "real": np.real, "imag": np.imag}


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_complex_functions(evaluate, dtype):
    z = complex_grid(dtype)
    results = evaluate([f"{name}(z)" for name in COMPLEX_FUNCTIONS], z=z)
    for name, function in COMPLEX_FUNCTIONS.items():
        assert_close(name, z, results[f"{name}(z)"], function(z.astype(np.clongdouble)))


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_complex_division_at_every_scale(evaluate, dtype):
    grid = complex_grid(dtype)
    z, w = np.random.default_rng(1).choice(grid, (2, 20000))
    (quotient,) = evaluate(["z / w"], z=z, w=w).values()
    assert_close("z / w", z, quotient, z.astype(np.clongdouble) / w)


def test_complex_arithmetic(evaluate):
    z, w, x = np.array([3 + 4j, -1 + 0.5j]), np.array([1 - 2j, -1 + 0.5j]), np.array([2.0, -0.5])
    expected = {
        "z * w - z": z * w - z,
        "x - z": x - z,
        "x / z + z / x": x / z + z / x,
        "conj(z) * (1+2i) - 3j": z.conj() * (1 + 2j) - 3j,
        "k * x": (1 - 3j) * x,
        "norm(z)": abs(z) ** 2,
        "pow(z, w)": z**w,
        "pow(z, 2) + pow(x, w)": z**2 + x.astype(complex) ** w,
        "pow(z * 0, 0) + pow(z * 0, 1.5)": np.ones(2),
        "polar(x, 1)": x * np.exp(1j),
        "complex(x, 1)": x + 1j,
        "z == w": z == w,
        "z != real(z)": np.ones(2),
        "x > 0 ? z : x": np.where(x > 0, z, x),
    }
    for text, result in evaluate(expected, z=z, w=w, x=x, k="1-3i").items():
        np.testing.assert_allclose(result, expected[text], 1e-14, err_msg=text)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_complex_special_values_follow_annex_g(evaluate, dtype):
    """NumPy's functions are glibc's. The standard leaves open only signs: beside NaN, and of some zeros."""
    sizes = [0, 0.5, 1, 2, 1000, np.finfo(dtype).max, INF, NAN]
    parts = [sign * float(size) for size in sizes for sign in (1.0, -1.0)]
    z = np.array([complex(re, im) for re in parts for im in parts], dtype)
    z = z[~np.isfinite(z) | (z == 0)]
    results = evaluate([f"{name}(z)" for name in COMPLEX_FUNCTIONS], z=z)
    for name, function in COMPLEX_FUNCTIONS.items():
        result, expected = results[f"{name}(z)"], function(z)
        signs_count = ~np.isnan(z) & ~np.isnan(expected)
        if name in "exp sin cos tan sinh cosh tanh".split():
            signs_count &= np.isfinite(z.real) | np.isfinite(z.imag)
        for part in (np.real, np.imag):
            wrong = ~np.isclose(abs(part(result)), abs(part(expected)), 1e-6, 0, equal_nan=True)
            wrong |= signs_count & (np.signbit(part(result)) != np.signbit(part(expected)))
            assert not wrong.any(), f"{name} at {z[wrong]}: {result[wrong]}, not {expected[wrong]}"


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_complex_arithmetic_on_infinities(evaluate, dtype):
    z = np.array(
        [complex(*parts) for parts in [(INF, 0), (-INF, 1), (1, INF), (INF, -INF), (-INF, -0.0)]], dtype
    )
    expected = {
        "1 / z": np.zeros(5),
        "z * 2": np.array([complex(2 * value.real, 2 * value.imag) for value in z]),
        "proj(z)": np.full(5, INF),
    }
    assert_exact(evaluate(expected, z=z), expected)


@pytest.mark.parametrize("power", [0, 1, 2, 3, 7, -2])
def test_whole_powers_are_exact(evaluate, power):
    z = np.array([1 + 1j, -2, 2j, 2 - 2j] + [3 + 4j, -1 + 2j] * (power >= 0), np.complex64)
    expected = [complex(value) ** power for value in z]
    texts = ["pow(z, p)", f"pow(z, {power})", "pow(z, n)"]
    results = evaluate(texts, z=z, p=power, n=np.full(z.shape, power, np.int32))
    assert_exact(results, dict.fromkeys(texts, expected))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_real_functions_are_exact_where_the_result_is_whole(evaluate, dtype):
    n = np.arange(11)
    expected = {
        "pow(10, n)": 10**n,
        "pow(n, 3)": n**3,
        "pow(n + 0.1, p) - (n + 0.1) * (n + 0.1) == 0": n >= 0,
        "exp2(n)": 2**n,
        "log2(exp2(n))": n,
        "log10(t)": n,
        "cbrt(8 * exp2(3 * n))": 2 ** (n + 1),
        "hypot(3 * n, 4 * n)": 5 * n,
    }
    assert_exact(evaluate(expected, n=n.astype(dtype), t=(10**n).astype(dtype), p=2), expected)


def test_a_zero_remainder_has_the_sign_of_x(evaluate):
    sizes = [5e-324, 2.0**-1022, 0.5, 3, 2.0**64, 1e300, np.finfo(float).max]
    x, y = (grid.ravel() for grid in np.meshgrid(*[sizes + [-size for size in sizes]] * 2))
    (result,) = evaluate(["remainder(x, y)"], x=x, y=y).values()
    assert result.tobytes() == np.array(list(map(math.remainder, x, y))).tobytes()
