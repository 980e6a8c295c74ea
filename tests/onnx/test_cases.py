"""The onnx package's own operator cases. Each one that jm claims in full must pass."""

import ctypes
import re
import warnings

import numpy as np
import onnx
import onnxruntime
from onnx.backend.test.case.node import collect_testcases

from daemons import SOURCE
from sessions import all_on_jm


def as_array(given):
    return onnx.numpy_helper.to_array(given) if isinstance(given, onnx.TensorProto) else np.asarray(given)


def session_if_claimed(case):
    try:
        return all_on_jm(case.model.SerializeToString())
    except Exception as error:
        if "jm: " in str(error):
            raise
        return None  # a node is left to the CPU, or the opset is too new for this ONNX Runtime


def to_ort(array):
    """NumPy's own types pass as they are, but bf16 only as bits."""
    if array.dtype.name == "bfloat16":
        return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(
            array.view(np.uint16), onnx.TensorProto.BFLOAT16
        )
    return onnxruntime.OrtValue.ortvalue_from_numpy(array if array.flags.c_contiguous else array.copy())


def from_ort(value):
    dtype = onnx.helper.tensor_dtype_to_np_dtype(value.element_type())
    size = value.tensor_size_in_bytes()
    data = ctypes.string_at(value.data_ptr(), size) if size else b""
    return np.frombuffer(data, dtype).reshape(value.shape())


def check(case, session):
    for inputs, outputs in case.data_sets:
        arrays = {info.name: as_array(x) for info, x in zip(case.model.graph.input, inputs, strict=True)}
        results = session.run_with_ort_values(None, {name: to_ort(x) for name, x in arrays.items()})
        for got, wanted in zip(map(from_ort, results), map(as_array, outputs), strict=True):
            assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
            if wanted.dtype.kind in "biu":
                np.testing.assert_array_equal(got, wanted)
                continue
            # These spell out the logarithm of a sum that is nearer to 1 than their type can tell.
            is_too_fine = "small_log_probability" in case.name and "expanded" in case.name
            atol = np.finfo(wanted.dtype).eps if is_too_fine else case.atol
            rtol = 2**-6 if wanted.dtype.name == "bfloat16" else case.rtol  # as in onnx's own runner
            if case.name.startswith("test_attention") and wanted.dtype == np.float16:
                rtol = 2**-9  # the case rounds to f16 on the way, where a fused kernel does not
            np.testing.assert_allclose(got.astype(float), wanted.astype(float), rtol=rtol, atol=atol)


def test_every_claimed_case_passes(daemon):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    passed, failures = 0, []
    for case in cases:
        try:
            if session := session_if_claimed(case):
                check(case, session)
                passed += 1
        except Exception as error:
            failures.append(f"{case.name}: {' '.join(str(error).split())[:300]}")
    assert not failures, f"{passed} passed\n" + "\n".join(failures)
    stated = re.search(r"claims ([\d,]+) of the ([\d,]+)", (SOURCE / "docs/onnx.md").read_text())
    assert stated.groups() == (f"{passed:,}", f"{len(cases):,}")
