"""Small models, for what the operator cases leave out: free shapes, folding, views and fallback."""

import jm.onnx
import numpy as np
import onnx
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

from sessions import all_on_jm, assert_agree, model_of, on_cpu, quiet_options

pytestmark = pytest.mark.usefixtures("daemon")
random = np.random.default_rng(1)


def reals(*shape):
    return random.standard_normal(shape, np.float32)


def left_to_cpu(model, *feeds):
    session, reference = jm.onnx.InferenceSession(model, quiet_options()), on_cpu(model)
    for feed in feeds:
        assert_agree(session, reference, feed)
    return jm.onnx.fallbacks(session)


def test_shape_arithmetic_follows_each_call():
    model = model_of(
        """g (float[b, n, 6] x) => (float[?, ?] y, int64[?] sizes, float[?, ?] masked) {
            shape = Shape(x)  b = Gather(shape, zero)  n = Gather(shape, one)  rows = Mul(b, n)
            row_list = Unsqueeze(rows, first)  sizes = Concat<axis = 0>(row_list, rest)
            flat = Reshape(x, sizes)  count = Cast<to = 1>(n)  scale = Sqrt(count)  y = Div(flat, scale)
            places = Range(zero, n, one)  column = Unsqueeze(places, rest)  seen = LessOrEqual(places, column)
            masked = Where(seen, scale, low)
        }""",
        zero=0, one=1, first=[0], rest=[-1], low=np.float32(-np.inf),
    )  # fmt: skip
    assert not left_to_cpu(
        model, *({"x": reals(b, n, 6)} for b, n in [(2, 3), (3, 2), (1, 1), (1, 70), (2, 3)])
    )


def test_a_shape_that_is_an_input_or_is_computed_never_goes_stale():
    model = model_of(
        """g (float[n] x, int64[2] shape, int64[3] lengths) => (float[?, ?] y, float[?] z) {
            y = Reshape(x, shape)
            longest = ReduceMax(lengths)  part = Slice(x, first, longest)  z = Neg(part)
        }""",
        first=[0],
    )
    feeds = [
        {"x": reals(12), "shape": np.int64([n, -1]), "lengths": np.int64([1, n, 0])} for n in (2, 3, 4, 2)
    ]
    assert not left_to_cpu(model, *feeds)


def test_more_shapes_than_are_kept():
    session = all_on_jm(model_of("g (int64[n] x) => (int64[n] y) { n = Size(x)  y = Add(x, n) }"))
    for size in (*range(530), 1, 529):
        assert session.run(None, {"x": np.arange(size)})[0].tolist() == list(range(size, 2 * size))


def test_chains_of_views_match_numpy():
    model = model_of(
        """g (int32[a, b, c, d] x, int64[4] starts, int64[4] ends, int64[4] steps, int64[4] wide,
            int64[?] shape) => (int32[?, ?, ?] y) {
            s = Slice(x, starts, ends, axes, steps)  t = Transpose<perm = [1, 0, 3, 2]>(s)
            e = Expand(t, wide)  y = Reshape<allowzero = 1>(e, shape)
        }""",
        axes=[0, 1, 2, 3],
    )
    session = all_on_jm(model, optimizes=False)
    for _ in range(150):
        x = random.integers(-99, 99, random.choice([1, 2, 4, 6], 4), np.int32)
        steps = random.choice([1, 1, 1, 2, -1], 4)
        starts, ends = np.where(steps > 0, 0, -1), np.where(steps > 0, 2**63 - 1, -(2**63))
        turned = x[tuple(slice(None, None, step) for step in steps)].transpose(1, 0, 3, 2)
        wide = np.int64([random.choice([1, 2]) if size == 1 else size for size in turned.shape])
        shape = np.int64([1, 1, wide.prod()])
        for axis in (0, 1):
            shape[axis] = random.choice([d for d in range(1, 13) if shape[2] % d == 0])
            shape[2] //= shape[axis]
        feed = {"x": x, "starts": starts, "ends": ends, "steps": steps, "wide": wide, "shape": shape}
        np.testing.assert_array_equal(
            session.run(None, feed)[0], np.broadcast_to(turned, wide).reshape(shape)
        )


@pytest.mark.parametrize("to", ["int8", "uint8", "int16", "uint16", "int32", "uint32", "bool", "double"])
@pytest.mark.parametrize("is_folded", [False, True])
def test_casts_truncate_and_wrap(to, is_folded):
    code = getattr(onnx.TensorProto, to.upper())
    values = {
        "i": np.int64([-(2**40) - 3, -129, -1, 0, 200, 70000, 2**31, 2**63 - 1]),
        "f": np.float32([0.9, 1.5, 2.5, 99.99]),
    }
    inputs = "" if is_folded else "int64[8] i, float[4] f"
    model = model_of(
        f"g ({inputs}) => ({to}[8] j, {to}[4] h) {{ j = Cast<to = {code}>(i)  h = Cast<to = {code}>(f) }}",
        **values if is_folded else {},
    )
    results = all_on_jm(model, optimizes=False).run(None, {} if is_folded else values)
    assert [x.tolist() for x in results] == [x.astype(to).tolist() for x in values.values()]


def test_empty_tensors():
    model = model_of(
        """g (float[m, k] a, float[k, n] b) => (float[m, n] y, float[m, ?] z, float[m, 1] total) {
            p = Gemm(a, b, c)  y = Softmax(p)  z = Concat<axis = 1>(a, p)  total = ReduceSum(a, last)
        }""",
        c=np.float32([3]), last=[1],
    )  # fmt: skip
    session = all_on_jm(model)
    for m, k, n in (0, 3, 2), (2, 0, 4), (2, 3, 0):
        a, b = reals(m, k), reals(k, n)
        y, z, total = session.run(None, {"a": a, "b": b})
        assert y.shape == (m, n) and (y == 0.25).all()
        np.testing.assert_allclose(z, np.hstack([a, a @ b + 3]))
        np.testing.assert_allclose(total, a.sum(1, keepdims=True), atol=1e-6)


def test_the_operators_of_onnx_runtimes_own_optimizer():
    model = model_of(
        """g (float[b, n, 8] x) => (float[b, n, 8] y, float[b, n, 8] total) {
            p = com.microsoft.BiasGelu(x, u)  q = com.microsoft.FastGelu(p, v)  r = com.microsoft.Gelu(q)
            s, , , total = com.microsoft.SkipLayerNormalization<epsilon = 0.01>(r, x, u, v, u)
            t = SimplifiedLayerNormalization<epsilon = 0.1>(s, v)  y = com.microsoft.QuickGelu(t)
        }""",
        u=reals(8), v=reals(8),
    )  # fmt: skip
    assert not left_to_cpu(model, {"x": reals(2, 3, 8)})


def test_what_jm_lacks_runs_on_the_cpu_and_is_named():
    model = model_of(
        """g (float[n, 4] x, uint8[2] u) => (float[n, 4] y, uint8[2] v) {
            p = MatMul(x, w)  hard = Hardmax(p)  q = Add(hard, p)  y = MatMul(q, w)  v = Add(u, u)
        }""",
        w=reals(4, 4),
    )
    assert sorted(left_to_cpu(model, {"x": reals(3, 4), "u": np.uint8([200, 3])})) == [
        ("hard", "Hardmax", "jm has no such operator"),
        ("v", "Add", "jm does not run it on u8"),
    ]


def test_light_parts_between_the_cpus_nodes_stay_there():
    layers = " ".join(f"h{i} = Hardmax(x{i})  x{i + 1} = Sub(x{i}, h{i})" for i in range(6))
    model = model_of(f"g (float[n, 4] x0) => (float[n, 4] y) {{ {layers} y = MatMul(x6, w) }}", w=reals(4, 4))
    left = [node.operator for node in left_to_cpu(model, {"x0": reals(3, 4)})]
    assert sorted(left) == ["Hardmax"] * 6 + ["Sub"] * 5


def test_the_branches_of_an_if_run_in_jm():
    model = model_of(
        """g (float[n, 4] x, bool c) => (float[n, 4] y) {
            p = Relu(x)
            z = If(c) <then_branch = t () => (float[n, 4] u) { u = MatMul(p, w) },
                       else_branch = e () => (float[n, 4] v) { v = Hardmax(p) }>
            y = Add(z, p)
        }""",
        w=reals(4, 4),
    )
    left = left_to_cpu(model, *({"x": reals(3, 4), "c": np.array(c)} for c in (True, False)))
    assert sorted(node.operator for node in left) == ["Hardmax", "If"]


def test_a_model_with_more_nodes_than_a_graph_has_steps():
    layers = " ".join(f"x{i + 1} = Add(x{i}, x0)" for i in range(4200))
    session = all_on_jm(model_of(f"g (int32[2] x0) => (int32[2] x4200) {{ {layers} }}"), optimizes=False)
    assert session.run(None, {"x0": np.int32([1, -2])})[0].tolist() == [4201, -8402]


def test_external_data_and_a_weight_that_a_call_overrides(tmp_path):
    text = "g (float[n, 40] x, float[40] bias) => (float[n, 40] y) { p = MatMul(x, w)  y = Add(p, bias) }"
    model = onnx.load_from_string(model_of(text, w=reals(40, 40), bias=reals(40)))
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="weights")
    assert (tmp_path / "weights").stat().st_size == 6400
    assert not left_to_cpu(
        tmp_path / "model.onnx", {"x": reals(2, 40)}, {"x": reals(2, 40), "bias": reals(40)}
    )


def test_bad_input_is_named_and_does_no_harm():
    text = "g (int64[n] ids, float[m, 4] x) => (float[?, 4] y) { e = Gather(table, ids)  y = Add(e, x) }"
    table = reals(5, 4)
    session = all_on_jm(model_of(text, table=table))
    with pytest.raises(InvalidArgument, match=r"Add node 'y': the shapes \[2, 4\] and \[3, 4\] do not"):
        session.run(None, {"ids": [0, 1], "x": reals(3, 4)})
    for _ in range(2):
        with pytest.raises(InvalidArgument, match="index"):
            session.run(None, {"ids": [0, 5], "x": table[:2]})
        np.testing.assert_array_equal(session.run(None, {"ids": [0, -4], "x": table[:2]})[0], 2 * table[:2])


@pytest.mark.parametrize(
    ("setting", "message"), [({"precision": "half"}, "not 'half'"), ({"device": "cpu:9"}, "cpu:9")]
)
def test_bad_options_are_named(setting, message):
    with pytest.raises(Exception, match=message):
        all_on_jm(model_of("g (float[2] x) => (float[2] y) { y = Relu(x) }"), **setting)
