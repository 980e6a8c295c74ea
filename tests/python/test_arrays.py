"""jm.Array, in shared memory and on a device."""

import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from daemons import wait_until

SQUARE = np.arange(16.0).reshape(4, 4)
everywhere = pytest.mark.parametrize("device", ["host", "cpu:0"])


def test_shared_memory_is_used_where_it_lies(jm, monkeypatch):
    a, d = jm.array(SQUARE), jm.zeros((4, 4))
    view = np.asarray(d)
    with monkeypatch.context() as patch:
        patch.delattr(np, "copyto")  # with which the package stages ordinary arrays
        jm.matmul(a, np.asarray(a).T, out=d)
    assert_array_equal(view, SQUARE @ SQUARE.T)


def test_a_constant_is_stored_once_and_read_only(jm, daemon):
    def device_memory():
        return json.loads(daemon.jmctl("status", "--json").stdout)["memory_used"]

    first = jm.constant(SQUARE.T, np.float32)
    held = device_memory()
    second = jm.constant(SQUARE.T.astype(">f4"), device="cpu:0")
    assert 0 < device_memory() <= held
    assert (first.device, first.dtype) == ("cpu:0", np.float32)
    assert_array_equal(np.asarray(first @ second), SQUARE.T @ SQUARE.T)
    with pytest.raises(jm.Error, match="read-only"):
        first[0] = 1
    with pytest.raises(ValueError, match="lies on a device"):
        jm.constant(SQUARE, device="host")
    assert jm.constant(np.zeros((0, 3))).shape == (0, 3)


def test_results_stay_on_the_device(jm):
    a = jm.array(SQUARE, device="auto")
    d = jm.apply("y = x + 1", x=SQUARE @ (a @ a.T) @ SQUARE)
    assert (d.device, d.shape, d.dtype) == ("cpu:0", (4, 4), np.float64)
    assert_array_equal(np.asarray(d), SQUARE @ SQUARE @ SQUARE.T @ SQUARE + 1)
    with pytest.raises(ValueError, match="without a copy"):
        np.asarray(d, copy=False)


def test_a_factor_is_promoted_on_the_device(jm):
    assert_array_equal(jm.array(SQUARE, np.float32, "cpu:0") @ SQUARE, SQUARE @ SQUARE, strict=True)


@everywhere
def test_slices_read_and_write_as_numpys(jm, device):
    ours, numpys = jm.array(SQUARE, device=device), SQUARE.copy()
    for x in (ours, numpys):
        x[0] = 7
        x[1:, ::-2] = x[:-1, :2]
        x[3, 0] = -1
    assert_array_equal(ours, numpys)
    assert_array_equal(ours[2, 1:], numpys[2, 1:])
    with pytest.raises(IndexError, match="only integers and slices"):
        ours[[0, 1]]


@everywhere
@pytest.mark.parametrize("dtype", [np.int32, np.float16, bool])
def test_values_are_converted_as_by_numpy(jm, device, dtype):
    values = np.array([2.7, -1.5, 0])
    assert_array_equal(np.asarray(jm.array(values, dtype, device)), values.astype(dtype), strict=True)


@everywhere
def test_numpy_operators_and_truth_see_the_values(jm, device):
    ours, total = jm.array(SQUARE, device=device), SQUARE.copy()
    total += ours
    assert_array_equal(total - ours, SQUARE, strict=True)
    assert (SQUARE == ours).all() and (ours == ours).all()
    assert_array_equal(ours != 3, SQUARE != 3, strict=True)
    assert [bool(x) for x in ours[0]] == [False, True, True, True]
    with pytest.raises(ValueError, match="ambiguous"):
        bool(ours)
    with pytest.raises(TypeError):
        list(ours[0, 0])
    with pytest.raises(TypeError):
        np.add(SQUARE, 1, out=ours)
    with pytest.raises(ValueError, match="without a copy"):
        np.asarray(ours, np.float32, copy=False)


@everywhere
def test_pickle_keeps_the_values_and_the_place(jm, device):
    copy = pickle.loads(pickle.dumps(jm.array(SQUARE, device=device).T))
    assert copy.device == device
    assert_array_equal(copy, SQUARE.T)


def test_a_shared_device_array_is_read_only(jm):
    a = jm.array(SQUARE, device="cpu:0").share()
    with pytest.raises(jm.Error, match="read-only"):
        a[0] = 1
    assert_array_equal(a, SQUARE)


def test_device_memory_lasts_as_long_as_a_view_of_it(jm, daemon):
    def holds_it():
        return json.loads(daemon.jmctl("status", "--json").stdout)["memory_used"] >= 8 << 20

    row = jm.zeros((1024, 1024), device="cpu:0")[5]
    assert_array_equal(row, np.zeros(1024))
    assert holds_it()
    del row
    wait_until(lambda: not holds_it())


def test_impossible_arrays_are_refused(jm):
    with pytest.raises(ValueError, match="negative"):
        jm.zeros((2, -1))
    with pytest.raises(MemoryError):
        jm.zeros((1 << 40, 1 << 40))
    with pytest.raises(jm.Error) as caught:
        jm.zeros(1 << 44, device="cpu:0")
    assert caught.value.code in ("limit", "no_memory")
