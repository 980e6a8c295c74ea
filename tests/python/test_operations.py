"""jm.matmul and jm.apply against NumPy. The values are small integers, so most results are exact."""

import dataclasses
import json
import math

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn, float8_e5m2
from numpy.testing import assert_allclose, assert_array_equal

random = np.random.default_rng(0)


def values(*shape, dtype=np.float32):
    parts = random.integers(0, 4, (2, *shape))
    return (parts[0] + 1j * parts[1] if np.dtype(dtype).kind == "c" else parts[0]).astype(dtype)


def test_devices_are_those_that_jmctl_reports(jm, daemon):
    (device,) = jm.devices()
    (reported,) = json.loads(daemon.jmctl("query", "--json").stdout)["devices"]
    fields = json.loads(json.dumps(dataclasses.asdict(device)))
    assert fields == {name: reported[name] for name in fields}


@pytest.mark.parametrize(
    "left, right, result",
    [
        *((name, name, name) for name in ("f2", "f4", "f8", "c8", "c16", "i8", "u8", bfloat16)),
        *(("i1", "u1", "i4"), ("?", "?", "i4"), ("i2", "i2", "i8"), ("u4", "u4", "u8")),
        (float8_e4m3fn, float8_e5m2, "f4"),
        *(("f4", "f8", "f8"), ("i4", "f4", "f8"), ("f4", "c8", "c8"), (bfloat16, "f4", "f4")),
        (">f4", "<f4", "f4"),
    ],
)
def test_types(jm, left, right, result):
    a, b = values(5, 7, dtype=left), values(7, 3, dtype=right)
    d = jm.matmul(a, b)
    assert d.dtype == result
    assert_array_equal(d.astype(complex), a.astype(complex) @ b.astype(complex))


@pytest.mark.parametrize(
    "left, right",
    [
        ((4,), (4,)),
        ((4,), (4, 3)),
        ((3, 4), (4,)),
        ((4,), (2, 4, 3)),
        ((2, 3, 4), (4,)),
        ((2, 1, 3, 4), (5, 4, 2)),
        ((0, 4), (4, 3)),
        ((3, 0), (0, 2)),
        ((0, 3, 4), (4, 2)),
    ],
)
def test_shapes_go_as_in_numpy(jm, left, right):
    a, b = values(*left), values(*right)
    c = values(*(a @ b).shape)
    assert type(jm.matmul(a, b)) is type(a @ b)
    assert_array_equal(jm.matmul(a, b), a @ b, strict=True)
    assert_array_equal(jm.matmul(a, b, c=np.asarray(c), alpha=2, beta=3), 2 * (a @ b) + 3 * c, strict=True)


VIEWS = {
    "transposed": lambda x: x[:6, :6].T,
    "stepped": lambda x: x[::2, 1::2],
    "reversed": lambda x: x[5::-1, :5:-1],
    "broadcast": lambda x: np.broadcast_to(x[3, :6], (6, 6)),
    "unaligned": lambda x: x.view(np.uint8)[:6, 1:25].view(np.float32),
}


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("view", VIEWS)
def test_any_strides(jm, view, shared):
    whole = np.asarray(jm.zeros((12, 12), np.float32)) if shared else np.zeros((12, 12), np.float32)
    a, b = VIEWS[view](whole), values(6, 6)
    (whole if view == "broadcast" else a)[...] = values(*(whole if view == "broadcast" else a).shape)
    assert_array_equal(jm.matmul(a, b), a @ b)
    if view != "broadcast":
        expected = whole.copy()
        VIEWS[view](expected)[...] = b @ b
        assert jm.matmul(b, b, out=a) is a
        assert whole.tobytes() == expected.tobytes()


def test_a_fused_program(jm):
    a, b, bias = values(9, 5) - 2, values(5, 6) / 4, values(6)
    x = (a @ b + bias).astype(float)
    expected = x / 2 * (1 + np.vectorize(math.erf)(x / math.sqrt(2)))
    assert_allclose(jm.matmul(a, b, apply="d = gelu(acc + bias)", bias=bias), expected, atol=1e-5)


def test_a_product_with_two_outputs_and_a_temporary(jm):
    a, b = values(3, 4), values(4, 5)
    d, e = jm.matmul(a, b, apply="t = acc + 1; d = t; e = t*t", dtype=np.int64)
    assert_array_equal(d, (a @ b + 1).astype(np.int64), strict=True)
    assert_array_equal(e, d * d, strict=True)


def test_apply_writes_given_arrays_in_place(jm):
    x, y = values(4, 5), values(4, 5, dtype=np.int16)
    total, difference = x + y, x - y
    results = jm.apply("t = x + y; y = x - y; x = t", x=x, y=y)
    assert results[0] is y and results[1] is x
    jm.apply("x += 1", x=x)
    assert_array_equal(x, total + 1)
    assert_array_equal(y, difference)


@pytest.mark.parametrize(
    "dtype, scalar",
    [("f4", 0.5), ("i4", 0.5), ("f4", 1 + 2j), ("i8", 2**62 + 1), ("u8", 2**63 + 1), ("f4", np.float32(2))],
)
def test_a_new_output_has_numpys_type(jm, dtype, scalar):
    x, z = values(4, 1, dtype=dtype), values(3, dtype=dtype)
    assert_array_equal(jm.apply("y = x + z + s", x=x, z=z, s=scalar), x + z + scalar, strict=True)


@pytest.mark.parametrize(
    "expression, expected",
    [
        ("x / 2", np.array([0.5, 2, 4.5])),
        ("x * .5", np.array([0.5, 2, 4.5])),
        ("x * 5e-1", np.array([0.5, 2, 4.5])),
        ("sqrt(x*x*x) - 0x1e", np.array([-29.0, -22, -3])),
        ("x > 1 ? x : -inf", np.array([-np.inf, 4, 9])),
        ("x * 2.5i", np.array([2.5j, 10j, 22.5j])),
        ("complex(x, 1)", np.array([1 + 1j, 4 + 1j, 9 + 1j])),
        ("max(div(x, 2), 1) + 0x1e", np.int32([31, 32, 34])),
    ],
)
def test_reals_made_from_integers_are_not_rounded(jm, expression, expected):
    assert_array_equal(jm.apply(f"y = {expression}", x=np.int32([1, 4, 9])), expected, strict=True)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, bfloat16, float8_e5m2])
def test_literals_keep_a_narrow_type(jm, dtype):
    assert_array_equal(jm.apply("y = x * 0.5", x=np.ones(2, dtype)), np.full(2, 0.5, dtype), strict=True)


@pytest.mark.parametrize("program", ["d += acc", "d = d + acc", "e = d; d = acc"])
def test_a_new_output_has_no_value_to_read(jm, program):
    x = values(2, 2)
    with pytest.raises(ValueError, match="'d' is a new output, and has no value"):
        jm.matmul(x, x, apply=program)
    with pytest.raises(ValueError, match="'d' is a new output, and has no value"):
        jm.apply(program, acc=x)


U8, F16, F32 = np.uint8([200, 3]), np.float16([300, 2]), np.float32([2.0**100, 0.5])


@pytest.mark.parametrize(
    "program, x, expected",
    [
        ("y = s32(x)*1000", U8, np.int32([200_000, 3000])),
        ("y = x + 100", U8, np.int32([300, 103])),
        ("y = x", U8, U8),
        ("y = s64(x)*x", np.int32([2**30, -3]), np.int64([2**60, 9])),
        ("y = f64(x)*x", F32, np.float64([2.0**200, 0.25])),
        ("y = f32(x)*x", F16, np.float32([90_000, 4])),
        ("t = f32(x); y = t*x", F16, np.float32([90_000, 4])),
        ("t = x + 1; y = t*2", F16, np.float16([602, 6])),
        ("y = x > 1 ? 1 : 0", F32, np.float32([1, 0])),
        ("y = x > 1 ? 1.5 : 0.5", F32, np.float32([1.5, 0.5])),
        ("y = x + col", F16, np.float16([300, 3])),
        ("y = bf16(x)", U8, U8.astype(bfloat16)),
        ("y = abs(x)", np.complex64([3 + 4j]), np.float32([5])),
        ("y = x; y = y + 100", U8, np.int32([300, 103])),
        ("y = x; y = y > 1", F32, np.float32([1, 0])),
    ],
)
def test_a_new_output_has_its_expressions_type(jm, program, x, expected):
    assert_array_equal(jm.apply(program, x=x), expected, strict=True)


def test_each_output_and_each_call_has_its_own_type(jm):
    p, q = jm.apply("p = 2*x; q = x*w", x=F16, w=np.float32([1000, 1]))
    assert_array_equal(p, 2 * F16, strict=True)
    assert_array_equal(q, np.float32([300_000, 2]), strict=True)
    odd = np.int32([2**24 + 1])
    assert_array_equal(jm.apply("y = i + x", i=odd, x=np.float32([0])), np.float64(odd), strict=True)
    sums = [(1, "i4"), (1.0, "f8"), (1 + 0j, "c16"), (2**32, "i8"), (-(2**31), "i4"), (-(2**31) - 1, "i8")]
    for s, dtype in sums:
        assert_array_equal(jm.apply("y = x + s", x=U8, s=s), U8.astype(dtype) + s, strict=True)


@pytest.mark.parametrize(
    "factors, keywords, expected",
    [
        ("u1", {"alpha": 0.5}, np.float64(2.5)),
        ("u1", {"alpha": 0}, np.int32(0)),
        ("u1", {"apply": "d = acc + big", "big": np.array(2**40)}, np.int64(2**40 + 5)),
        ("f2", {"apply": "d = acc + bias", "bias": np.array(1.0)}, np.float16(6)),
        ("f2", {"apply": "d = f32(acc) * 1e5"}, np.float32(5e5)),
        ("f2", {"apply": "e = acc * 2"}, np.float16(10)),
        ("f4", {"apply": "e = acc * w", "w": np.array(2.0)}, np.float32(10)),
        ("f4", {"apply": "d = acc > 0 ? 1 : 0"}, np.float32(1)),
        ("i4", {"apply": "d = acc > 0 ? 1 : 0"}, np.int64(1)),
        ("u8", {"apply": "d = acc > 0 ? -1 : 0"}, np.int32(-1)),
        ("f2", {"apply": "d = acc > 0 ? n : 0", "n": np.array(99_999, "i4")}, np.int32(99_999)),
        ("c8", {"apply": "d = abs(acc)"}, np.float32(5)),
    ],
)
def test_a_products_new_output_follows_its_program(jm, factors, keywords, expected):
    x = np.array([1, 2], factors)
    assert_array_equal(jm.matmul(x, x, **keywords), expected, strict=True)


@pytest.mark.parametrize("alpha", [0, 1, 0.0, np.nan, np.inf, 1 + 0j])
@pytest.mark.parametrize("program", ["d = alpha*acc", "d = alpha*acc + beta*c"])
def test_a_written_out_default_program_drops_no_term(jm, program, alpha):
    a = np.complex64([[3e38], [np.nan], [2]])
    values = {"alpha": alpha, **({"beta": 0, "c": np.complex64([1, 1, np.inf])} if "beta" in program else {})}
    # The semicolon keeps it from the built-in kernels.
    found, expected = (jm.matmul(a, a.T, apply=text, **values) for text in (program, program + ";"))
    assert_array_equal(found.view(np.float32), expected.view(np.float32))


def test_out_may_have_no_dimensions(jm):
    total = np.array(1.0)
    assert jm.matmul([1.0, 2], [3.0, 4], apply="d += acc", out=total) is total and total == 12
    with pytest.raises(ValueError, match="cannot broadcast"):
        jm.apply("y = x", x=np.ones(2), out=total)


def test_shapes_that_disagree_are_both_kinds_of_error(jm):
    with pytest.raises(ValueError, match="'z' is 1x3 and operand 'x' is 1x2") as caught:
        jm.apply("y = x + z", x=np.ones(2), z=np.ones(3))
    assert isinstance(caught.value, jm.Error) and caught.value.code == "invalid"


def test_an_output_may_be_read_once_it_has_a_value(jm):
    x = values(2, 2)
    assert_array_equal(jm.apply("y = x; y += y", x=x), 2 * x)
    assert_array_equal(jm.matmul(x, x, apply="d += acc", out=x.copy()), x + x @ x)


def test_a_product_may_replace_its_factor(jm):
    a = values(4, 4)
    expected = a @ a + a
    assert_array_equal(jm.matmul(a, a, c=a, out=a), expected)


def test_outputs_may_interleave_but_not_overlap(jm):
    whole = np.zeros(4)
    with pytest.raises(ValueError, match="overlap"):
        jm.apply("y = 1; z = 2", y=whole[1:], z=whole[:-1])
    jm.apply("y = 1; z = 2", y=whole[::2], z=whole[1::2])
    assert_array_equal(whole, [1, 2, 1, 2])


def test_a_refusal_carries_the_daemons_sentence_and_changes_nothing(jm):
    x = np.ones(3)
    with pytest.raises(jm.Error, match=r"(?s)'bais'.*x = 2\*x \+ bais\n +\^") as caught:
        jm.apply("x = 2*x + bais", x=x)
    assert caught.value.code == "invalid"
    assert_array_equal(jm.apply("x += 1", x=x), [2, 2, 2])


SQUARE = np.ones((2, 2))


@pytest.mark.parametrize(
    "b, keywords, kind, words",
    [
        (np.ones((3, 2)), {}, "jm", "3"),
        (SQUARE, {"device": "cuda:9"}, "jm", "cuda:9"),
        (SQUARE, {"unused": 1}, "jm", "unused"),
        (SQUARE, {"out": np.ones((3, 3))}, "jm", "'d'"),
        (SQUARE, {"precison": "tf32"}, TypeError, "no keyword 'precison'"),
        (SQUARE, {"apply": "d = acc", "dtpye": np.float32}, TypeError, "'dtpye'"),
        (np.ones((3, 2)), {}, ValueError, "3"),
        (2.0, {}, ValueError, "dimension"),
        (np.ones((1,) * 7 + (2, 2)), {}, ValueError, "9 dimensions"),
        (SQUARE, {"precision": "fast"}, ValueError, "tf32"),
        (SQUARE, {"apply": "d = acc\0 + 1"}, ValueError, "null"),
        (SQUARE, {"out": np.broadcast_to(0.0, (2, 2))}, ValueError, "read-only"),
        (SQUARE, {"out": SQUARE.tolist()}, TypeError, "must be a NumPy array"),
        (SQUARE.astype(object), {}, TypeError, "object"),
        (np.ma.array(SQUARE), {}, TypeError, "mask"),
        (SQUARE, {"alpha": 2**64}, OverflowError, "alpha"),
    ],
)
def test_bad_arguments_are_named(jm, b, keywords, kind, words):
    with pytest.raises(jm.Error if kind == "jm" else kind, match=words):
        jm.matmul(SQUARE, b, **keywords)


@pytest.mark.parametrize(("terms", "dtype"), [(33025, np.int32), (33026, np.int64)])
def test_a_new_sum_of_bytes_does_not_wrap(jm, terms, dtype):
    a = np.full((1, terms), 255, np.uint8)
    assert_array_equal(jm.matmul(a, a.T), np.array([[255 * 255 * terms]], dtype), strict=True)


@pytest.mark.parametrize("program", [None, "d = acc / 2", "d += acc"])
def test_an_integer_out_does_not_round_a_real_result_unasked(jm, program):
    x, out = np.float32([[1.5]]), np.zeros((1, 1), int)
    with pytest.raises(TypeError, match="would round it"):
        jm.matmul(x, x, apply=program, out=out)
    assert jm.matmul(x, x, apply=program, out=out, dtype=int) in (1, 2)
    assert jm.apply("y = s8(x) + (x > 0 ? 1 : 0)", x=x, out=out) == 3


@pytest.mark.parametrize("vectors, program", [((2048,), None), ((2048, 2), "d = acc + col")])
def test_narrow_weights_meet_a_wide_vector_without_being_converted(python, start_daemon, vectors, program):
    script = f"""
import jm, numpy as np
values, x = np.arange(2048**2).reshape(2048, -1) % 7, np.random.default_rng(0).random({vectors}, np.float32)
w = jm.array(values, jm.bfloat16, "auto")
for a, b, expected in ((w, x, values @ x), (w.T, x, values.T @ x), (x.T, w, x.T @ values)):
    found = np.asarray(jm.matmul(a, b, apply={program!r}))
    expected += np.arange(expected.shape[-1]) * ({bool(program)} and b.ndim > 1)
    print(found.dtype, np.allclose(found, expected, 1e-6))
"""
    daemon = start_daemon("--max-device-memory", "16M")  # the weights take 8, and would take 16 more
    assert python("-c", script, JM_SOCKET=daemon.socket) == "float32 True\n" * 3
