import io
import os
from pathlib import Path

import numpy as np
import pytest

from daemons import wait_until


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected)
    assert (actual.shape, actual.dtype) == (np.shape(expected), expected.dtype)


@pytest.mark.parametrize("dtype", "f2 f4 f8 c8 c16 i8 u8".split())
def test_product(jmctl, whole_numbers, dtype):
    a, b, c = (whole_numbers(*shape, dtype=dtype) for shape in [(5, 7), (7, 3), (5, 3)])
    assert_same(jmctl.gemm(a=a, b=b), a @ b)
    assert_same(jmctl.gemm("--check", a=a, b=b, c=c, alpha=2, beta=3), 2 * (a @ b) + 3 * c)


@pytest.mark.parametrize(
    "left, right, result",
    [
        ("f4", "f8", "f8"),
        ("f2", "f4", "f4"),
        ("i1", "f2", "f2"),
        ("i2", "f2", "f4"),
        ("i4", "f4", "f8"),
        ("u8", "i1", "f8"),
        ("f8", "c8", "c16"),
        ("f2", "c8", "c8"),
        ("i4", "c8", "c16"),
        ("u1", "i1", "i4"),
        ("?", "?", "i4"),
        ("?", "f2", "f2"),
        ("i2", "?", "i8"),
        ("u1", "u2", "u8"),
        ("u2", "i1", "i8"),
        ("u4", "i4", "i8"),
    ],
)
def test_promotion(jmctl, whole_numbers, left, right, result):
    a, b = whole_numbers(3, 4, dtype=left), whole_numbers(4, 2, dtype=right)
    assert_same(jmctl.gemm(a=a, b=b), a.astype(result) @ b.astype(result))


@pytest.mark.parametrize(
    "left, right",
    [
        ((4,), (4, 3)),
        ((2, 4), (4,)),
        ((4,), (4,)),
        ((4,), (2, 4, 3)),
        ((2, 3, 4), (4,)),
        ((2, 1, 3, 4), (5, 4, 2)),
        ((0, 4), (4, 3)),
        ((2, 0), (0, 3)),
        ((0, 2, 4), (4, 3)),
    ],
)
def test_shapes_follow_matmul(jmctl, whole_numbers, left, right):
    a, b = whole_numbers(*left), whole_numbers(*right)
    c = whole_numbers(*np.shape(a @ b))
    assert_same(jmctl.gemm("--check", a=a, b=b, c=c), a @ b + c)


def test_fused_program(jmctl, whole_numbers):
    a, b, bias = whole_numbers(2, 5, 7), whole_numbers(7, 3), whole_numbers(3)
    d = jmctl.gemm("--apply", "d = relu(acc*s + bias)", a=a, b=b, bias=bias, s=0.5)
    assert_same(d, np.maximum(a @ b * np.float32(0.5) + bias, 0))


def test_conjugates(jmctl, whole_numbers):
    a, b = whole_numbers(3, 4, dtype="c8"), whole_numbers(4, 2, dtype="c8")
    assert_same(jmctl.gemm("--conjugate", "a", a=a, b=b), a.conj() @ b)
    assert_same(jmctl.gemm("--conjugate", "b", "--check", a=a, b=b, alpha="2i"), 2j * a @ b.conj())


def test_type_converts_before_promotion(jmctl):
    a, b = np.array([[1 + 2**-9]]), np.array([[1 + 2**-30]])
    assert_same(jmctl.gemm("--type", "a=bf16", a=a, b=b), b)
    assert_same(jmctl.gemm("--type", "a=bf16,b=bf16", a=a, b=b), np.ones((1, 1), "f4"))
    assert_same(jmctl.gemm("--type", "d=s8", a=a * 1000, b=b), np.full((1, 1), 127, "i1"))


@pytest.mark.parametrize("name, stored", [("bf16", "f4"), ("e4m3", "f4"), ("e5m2", "f4"), ("c32", "c8")])
def test_types_that_numpy_lacks_are_widened(jmctl, whole_numbers, name, stored):
    x = whole_numbers(3, 4, dtype=stored)
    assert_same(jmctl.apply("y = x", "--type", f"y={name}", x=x), x)


@pytest.mark.parametrize("layout", ["a=acb,b=ba,d=cab", "a=abx,b=vnni,d=any", "a=vnni,d=vnni", "a=axb"])
def test_layout_changes_no_value(jmctl, whole_numbers, layout):
    a, b = whole_numbers(2, 5, 7, dtype="f2"), np.asfortranarray(whole_numbers(7, 3, dtype="f2"))
    assert_same(jmctl.gemm("--layout", layout, a=a, b=b), a @ b)


def test_apply_output_takes_its_expression_type(jmctl, whole_numbers):
    x, z = whole_numbers(6, dtype="i4"), whole_numbers(2, 3, dtype="c8")
    assert_same(jmctl.apply("y = x / 2", x=x), x / 2)
    assert_same(jmctl.apply("y = x + col", x=x), x + np.arange(6))
    assert_same(jmctl.apply("y = real(z)", z=z), z.real)
    assert_same(jmctl.apply("y = x + 1", x=np.array(2.0)), np.array(3.0))


def test_new_outputs_hold_a_long_sum(jmctl):
    a = np.full(40000, 255, "u1")
    assert_same(jmctl.gemm(a=a, b=a), np.array(2601000000))
    jmctl.submit("gemm", "--apply", "y = acc + 1", "-o", "y=y.npy", a=a, b=a)
    assert_same(jmctl.load("y.npy"), np.array(2601000001))
    assert_same(jmctl.gemm(a=a[:33025], b=a[:33025]), np.array(33025 * 255 * 255, "i4"))
    assert_same(jmctl.gemm(a=a > 0, b=a > 0), np.array(40000, "i4"))


def test_masks(jmctl):
    x = np.array([-1.0, 2.0])
    assert_same(jmctl.apply("y = x > 0", x=x), x > 0)
    assert_same(
        jmctl.apply("y = ~m ? x : 0", m=np.array([255, 0], "u1").view("?"), x=x), np.array([0.0, 2.0])
    )
    report = jmctl.submit("apply", "y = x > 0", "--json", x=x).stdout
    assert '"y": {"type": "bool", "shape": [2], "values": [false, true]}' in report
    assert jmctl.submit("apply", "y = x > 0", x=x).stdout == "0  1\n"


def test_several_outputs_leave_the_inputs_alone(jmctl, whole_numbers):
    x, y = whole_numbers(3, 4), np.asfortranarray(whole_numbers(3, 4, dtype="f8"))
    jmctl.submit(
        "apply", "t = x + y; y = x - y; x = t", "-o", "x=p.npy", "-o", "y=q.npy", "--check", x=x, y=y
    )
    for name, expected in {"p": (x + y).astype("f4"), "q": x - y, "x": x, "y": y}.items():
        assert_same(jmctl.load(f"{name}.npy"), expected)


@pytest.mark.parametrize(
    "text, dtype, value",
    [
        ("9007199254740993", "i8", 2**53 + 1),
        ("-9223372036854775808", "i8", -(2**63)),
        ("18446744073709551615", "u8", 2**64 - 1),
        ("010", "i4", 10),
        ("-inf", "f4", -np.inf),
        ("nan", "f4", np.nan),
        ("1e-3", "f8", 1e-3),
        ("1+2i", "c8", 1 + 2j),
        ("-1.5e1-2j", "c16", -15 - 2j),
    ],
)
def test_scalars(jmctl, text, dtype, value):
    assert_same(jmctl.apply("y = s", y=np.zeros(1, dtype), s=text), np.array([value], dtype))


def test_repeat_gives_the_result_of_one_run(jmctl, whole_numbers):
    a, b, d = whole_numbers(5, 7), whole_numbers(7, 3), whole_numbers(5, 3)
    report = jmctl.report(
        "gemm", "--apply", "d += acc", "--repeat", 4, "--check", "-o", "d=out.npy", a=a, b=b, d=d
    )
    assert_same(jmctl.load("out.npy"), d + a @ b)
    assert (report["runs"], report["resident"]) == (4, not jmctl.device.startswith("cpu"))


def test_random_problem_and_its_report(jmctl):
    problem = '4x3x41x16:4x3x16x41:4x3x41x41_n"permuted"'
    report = jmctl.report(
        "gemm", "--random", problem, "--layout", "a=acbd,b=adbc", "--apply", "d = acc*s", "--check", s=0.5
    )
    elements = 12 * 41 * 41
    assert report["device"] == jmctl.device and report["kernel"] and report["reason"]
    assert report["gflops"] == pytest.approx(2 * 16 * elements / report["seconds"] / 1e9)
    assert min(report["queue_seconds"], report["copy_seconds"]) >= 0 < report["compute_seconds"]
    assert report["check"] == {"passed": True, "elements": elements, "checked": elements, "wrong": 0}
    assert report["operands"]["d"] == {"type": "f32", "shape": [4, 3, 41, 41]}


def test_random_operands_are_repeatable_and_varied(jmctl):
    first, second = (jmctl.gemm("--random", "9x8:8x9", "--type", "a=s8", "--check") for _ in range(2))
    assert_same(first, second)
    assert len(np.unique(first)) == 81


def test_kernel_and_tile_reach_the_daemon(jmctl):
    kernel = jmctl.report("gemm", "--random", "8x8:8x8")["kernel"]
    assert jmctl.report("gemm", "--random", "8x8:8x8", "--kernel", kernel)["kernel"] == kernel
    assert "nonesuch" in jmctl.refusal("gemm", "--random", "8x8:8x8", "--kernel", "nonesuch")
    assert "99x98x97" in jmctl.refusal("gemm", "--random", "8x8:8x8", "--tile", "99x98x97")


def test_a_failed_check_saves_nothing(jmctl):
    """While jmctl waits for x on a pipe, y changes in its shared memory, unknown to the checker."""

    def buffers_of(size):
        paths = Path(f"/proc/{process.pid}/fd").iterdir()
        try:
            return [path for path in paths if "memfd" in os.readlink(path) and path.stat().st_size == size]
        except FileNotFoundError:  # jmctl closed one while it was starting
            return []

    bindings = jmctl.bind(y=np.ones(3000), x=np.ones(3000, "f4"))
    x = (jmctl.folder / "x.npy").read_bytes()
    arguments = ["submit", "apply", "y += x", bindings[0], "x=/dev/stdin", "--check", "-o", "y=out.npy"]
    with jmctl.start(*arguments, stdin=-1, text=False) as process:
        process.stdin.write(x[:-1])
        process.stdin.flush()
        wait_until(lambda: buffers_of(4 * 3000))
        with open(wait_until(lambda: buffers_of(8 * 3000))[0], "r+b") as y:
            y.write(np.float64(5).tobytes())
        out, errors = process.communicate(x[-1:])
    assert process.returncode == 1 and b"FAILED: 1 of 3000" in out and b"the check failed" in errors
    assert jmctl.files() == ["x.npy", "y.npy"]


def test_small_results_are_printed(jmctl):
    x = np.array([[0.1, -2.5e-7], [1 / 3, np.inf]])
    done = jmctl.submit("apply", "t = x; y = t", x=x)
    assert_same(np.loadtxt(io.StringIO(done.stdout)), x)
    assert jmctl.device in done.stderr and jmctl.files() == ["x.npy"]
    assert (
        jmctl.submit("apply", "p = x; q = -x", x=np.array([1, 20])).stdout == "# p\n 1  20\n# q\n -1  -20\n"
    )
    assert jmctl.report("apply", "y = x", x=x)["operands"]["y"]["values"] == [[0.1, -2.5e-7], [1 / 3, "inf"]]
    assert "not saved (use -o d=FILE)" in jmctl.submit("gemm", "--random", "40x2:2x40").stdout


@pytest.mark.parametrize(
    "arguments, message",
    [
        ("gemm a=m.npy", "needs b=FILE"),
        ("gemm a=m.npy b=m.npy", "'a' is 2x3 and operand 'b' is 2x3"),
        ("gemm a=m.npy b=2", "b is given as a number"),
        ("gemm a=m.npy b=absent.npy", "b=absent.npy: No such file"),
        ("gemm a=m.npy a=m.npy", "a is given twice"),
        ("gemm m.npy v.npy", "NAME=FILE"),
        ("gemm a=m.npy b=v.npy c=v.npy", "c=v.npy: operand 'c' is 3x1 and operand 'a' is 2x3"),
        ("gemm a=m.npy b=v.npy bias=v.npy", "'bias' is given but never used"),
        ("gemm a=m.npy b=v.npy alpha=7", "both a number and a file"),
        ("gemm a=m.npy b=v.npy -o y=y.npy", "'y' is given but never used"),
        ("gemm a=m.npy b=v.npy -o a=y.npy", "does not write a"),
        ("gemm a=m.npy b=v.npy -o d.npy", "-o takes NAME=FILE"),
        ("gemm a=m.npy b=v.npy -o d=absent/d.npy", "No such file"),
        ("gemm a=m.npy b=v.npy -o d=.", "Is a directory"),
        ("gemm a=m.npy b=v.npy --type q=f32", "'q' is given but never used"),
        ("gemm a=m.npy b=v.npy --type a=float", "the types are f64 f32"),
        ("gemm a=m.npy b=v.npy --layout a=abc", "letters ab once"),
        ("gemm a=m.npy b=v.npy --layout a=vnni", "8- or 16-bit"),
        ("gemm a=m.npy b=v.npy --repeat 0", "--repeat takes"),
        ("gemm a=m.npy b=v.npy --tile 8x8", "MxNxK"),
        ("gemm a=m.npy b=v.npy --fast", "does not take '--fast'"),
        ("gemm --random 4x4", "MxK:KxN"),
        ("gemm --random 2x4x4:4x4", "as many sizes"),
        ("gemm --random 2x4x4:3x4x4", "'b' is 3x4x4 and operand 'a' is 2x4x4"),
        ("gemm --random 4x4:4x4:4x5", "is 4x5, but it is 4x4"),
        ("gemm --random 4x4:4x4 a=m.npy", "--random makes a"),
        ("gemm --random 99999999999999999999x4:4x4", "outside 0 to 2^62"),
        ("gemm --random 99999999999x1:1x99999999999", "'d' is too large"),
        ("gemm --random 999999999x1:1x999999999", "d is too large"),
        ("apply y=x;z=x x=m.npy -o y=y.npy", "add -o z=FILE"),
        ("gemm --random 2x4x4:2x4x4 -o d=d.csv", "only 2 dimensions"),
        ("apply y=x+q x=m.npy", "unknown name 'q'"),
        ("apply y=x x=m.npy s=1", "never used"),
        ("apply y=y+x x=m.npy y=v.npy", "an operand that is written cannot broadcast"),
        ("apply y=y+x x=m.npy -o y=y.npy --type y=f32", "'y' is a new output, and has no value"),
        ("apply y=row -o y=y.npy", "needs an input"),
        ("apply y=x;z=x x=m.npy -o y=o.npy -o z=./o.npy", "both y and z"),
        ("apply y=x x=m.npy --random 2x2:2x2", "--random is for `submit gemm`"),
        ("apply x=m.npy", "needs a program first"),
        ("gemm a=m.npy b=v.npy alpha=1,5", "nor is it a number"),
        ("gemm a=m.npy b=v.npy -o d=-", "d=/dev/stdout"),
        ("apply", "needs a program"),
        ("multiply", "gemm or apply"),
    ],
)
def test_bad_arguments_are_refused_without_a_daemon(offline, arguments, message):
    offline.bind(m=np.ones((2, 3)), v=np.ones(3))
    (offline.folder / "7").touch()
    assert message in offline.refusal(*arguments.split())
    assert offline.files() == ["7", "m.npy", "v.npy"]


def test_operands_larger_than_memory_are_refused(jmctl):
    assert "this machine's memory" in jmctl.submit("gemm", "--random", "9999999x1:1x9999999", status=1).stderr


@pytest.mark.parametrize(
    "arguments, name, kind, values",
    [
        ("apply y=x;y=y+100 x=m.npy", "y", "s32", [[300, 103]]),
        ("gemm a=m.npy b=v.npy --apply d=acc>0", "d", "bool", [True]),
        ("gemm a=m.npy b=v.npy alpha=0.5", "d", "f64", [101.5]),
    ],
)
def test_a_new_output_follows_its_program(jmctl, arguments, name, kind, values):
    jmctl.bind(m=np.uint8([[200, 3]]), v=np.uint8([1, 1]))
    output = jmctl.report(*arguments.split())["operands"][name]
    assert (output["type"], output["values"]) == (kind, values)
