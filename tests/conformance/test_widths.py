"""How wide arithmetic on integers is, and truth values, against Python's own integers."""

import numpy as np
import pytest

DTYPES = {f"{kind}{bits}": f"{code}{bits // 8}" for kind, code in ("si", "uu") for bits in (8, 16, 32, 64)}
DTYPES["f32"] = "f4"


def arrays(given):
    """From words such as x:u16=50000."""
    words = (word.replace("=", ":").split(":") for word in given.split())
    return {name: np.array([value], DTYPES[kind]) if kind else value for name, kind, value in words}


CASES = [
    ("x * x", "x:u16=50000", "f64", 50000**2),
    ("x * x", "x:u16=50000", "f32", 50000**2),
    ("x * x", "x:u16=50000", "s32", 2**31 - 1),
    ("x * 50000", "x:u16=50000", "f32", 50000**2),
    ("k * x", "x:u16=50000 k:=50000", "f32", 50000**2),
    ("x * z - x * x", "x:u16=50000 z:u16=49999", "s32", -50000),
    ("x * x > 0", "x:u16=50000", "s32", 1),
    ("x + f", "x:s32=1700000001 f:f32=0.5", "f64", 1700000001.5),
    ("x + f", "x:s32=1700000001 f:f32=0.5", "f32", 1700000000),
    ("x + x", "x:s32=2000000000", "s64", 4000000000),
    ("x + x", "x:s32=2000000000", "u32", 4000000000),
    ("x + x", "x:s32=2000000000", "s32", 4000000000 - 2**32),
    ("s32(x + x)", "x:s32=2000000000", "s64", 4000000000 - 2**32),
    ("s64(x * x) >> 32", "x:s32=2000000000", "s32", 2000000000**2 >> 32),
    ("-x + abs(x) + div(x, -1)", "x:s32=-2147483648", "s64", 3 * 2**31),
    ("x * x", "x:u32=4000000000", "f64", 4000000000**2),
    ("x * x - 1", "x:u32=4000000000", "u64", 4000000000**2 - 1),
    ("x * x", "x:u32=4000000000", "u32", 4000000000**2 % 2**32),
    ("x * x - z", "x:u32=2 z:u32=10", "f64", -6),
    ("(x + 1) * (k - 5)", "x:u32=2 k:=1", "s64", -12),
    ("(x + 1) < k - 5", "x:u32=2 k:=1", "s64", 0),
    ("x + 1 - z", "x:u8=2 z:u64=10", "s64", -7),
    ("x - z", "x:u8=2 z:u8=10", "u64", 0),
    ("x << 32 | z + 1", "x:u32=4294967295 z:u8=1", "u64", 2**64 - 2**32 + 2),
    ("(x & 255) << 56", "x:u8=255", "u64", 255 << 56),
    ("1 << x", "x:s32=63", "u64", 2**63),
    ("x << 24 | x", "x:u8=255", "u32", 0xFF0000FF),
    ("abs(x) * x", "x:u16=50000", "f32", 2.5e9),
    ("div(x, 1) * (x % 60000)", "x:u16=50000", "f32", 2.5e9),
    ("~abs(x) + ~(x % 3)", "x:u8=5", "s64", 250 + 253),
    ("~max(x, 300)", "x:u8=5", "s32", 65535 - 300),
    ("~(x | 65536)", "x:u8=5", "s32", ~65541),
    ("~s32(x & 15)", "x:u8=5", "s32", -6),
    ("~x", "x:u8=5", "u8", 250),
    ("~x", "x:u16=5", "f64", 65530),
    ("~x", "x:u32=5", "s64", 2**32 - 6),
    ("~x", "x:s8=5", "s8", -6),
    ("~(x >> 1 | z & 3)", "x:u8=16 z:u8=255", "s64", 255 - 11),
]


@pytest.mark.parametrize(("expression", "given", "stored_to", "expected"), CASES)
def test_arithmetic_is_as_wide_as_its_store(apply, expression, given, stored_to, expected):
    program = f"y = {expression}; t = {expression}; w = t"
    results = apply(program, "yw", "--type", f"y={stored_to},w={stored_to}", **arrays(given))
    assert [result.item() for result in results] == [expected] * 2


def test_each_store_reads_a_temporary_in_its_own_width(apply):
    program = "t = x; t *= x; t += 1; narrow = t; wide = t"
    results = apply(program, ["narrow", "wide"], "--type", "wide=s64", **arrays("x:s32=65537"))
    assert [result.item() for result in results] == [65537**2 + 1 - 2**32, 65537**2 + 1]


@pytest.fixture
def multiply(daemon, tmp_path):
    """Returns the named outputs of a product of a row and a column of k equal values."""

    def run(a, b, k, outputs, *options):
        for name, value, shape in ("a", a, (1, k)), ("b", b, (k, 1)):
            np.save(tmp_path / f"{name}.npy", np.full(shape, value, np.int8 if value < 0 else np.uint8))
        arguments = [f"{name}={tmp_path}/{name}.npy" for name in "ab"]
        arguments += [word for name in outputs for word in ("-o", f"{name}={tmp_path}/{name}.npy")]
        done = daemon.jmctl("submit", "gemm", *arguments, *options)
        assert done.returncode == 0, done.stderr
        return [np.load(tmp_path / f"{name}.npy").item() for name in outputs]

    return run


@pytest.mark.parametrize(("a", "b", "most"), [(255, 255, 33025), (255, -128, 65793), (-128, -128, 131071)])
@pytest.mark.parametrize("stored_to", ["s64", "f64"])
def test_long_sums_of_bytes_are_as_wide_as_d(multiply, a, b, most, stored_to):
    for k in most, most + 1:
        assert multiply(a, b, k, "d", "--type", f"d={stored_to}") == [a * b * k]


def test_long_sums_of_bytes_wrap_only_into_s32(multiply):
    assert multiply(255, 255, 40000, "d", "--type", "d=f32", "--check") == [np.float32(2601000000)]
    program = "d = acc > 0; t = acc; y = t >> 24; z = (acc + 128) * f32(0.1); w = s32(acc)"
    results = multiply(
        255, 255, 40000, "dyzw", "--apply", program, "--type", "d=bool,y=u8,z=f32,w=f64", "--check"
    )
    assert results == [True, 155, np.float32(2601000128) * np.float32(0.1), 2601000000 - 2**32]


def test_each_store_reads_the_sum_in_its_own_width(multiply):
    results = multiply(255, 255, 40000, "dy", "--apply", "d = acc; y = acc", "--type", "d=s64,y=s32")
    assert results == [2601000000, 2601000000 - 2**32]


def test_truth_values(apply):
    m = np.array([0, 1, 255, 2], np.uint8).view(bool)
    x = np.array([1, -2, np.nan, 0.25], np.float32)
    program = "p = ~m ? x : 0; n = m + m; c = m; q = ~(x > 0) & m; r = bool(x - 1); s = x * 1e-9"
    p, n, *truths = apply(program, "pncqrs", "--type", "s=bool", m=m, x=x)
    assert p.tolist() == [1, 0, 0, 0]
    assert n.tolist() == [0, 2, 2, 2]
    assert {truth.dtype for truth in truths} == {np.dtype(bool)}
    expected = [[0, 1, 1, 1], [0, 1, 1, 0], [0, 1, 1, 1], [1, 1, 1, 1]]
    assert [truth.view(np.uint8).tolist() for truth in truths] == expected
