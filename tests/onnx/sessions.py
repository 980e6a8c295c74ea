"""Sessions on jm and on ONNX Runtime's CPU provider, to hold one against the other."""

import jm.onnx
import numpy as np
import onnx
import onnx.parser
import onnxruntime


def model_of(text, opset=20, **weights):
    """A model from ONNX's textual form of a graph, as bytes."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1]>'
    model = onnx.parser.parse_model(header + text)
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(w), name) for name, w in weights.items()
    )
    return model.SerializeToString()


def quiet_options(optimizes=True):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    if not optimizes:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return options


def on_cpu(model):
    return onnxruntime.InferenceSession(model, quiet_options(), providers=["CPUExecutionProvider"])


def all_on_jm(model, optimizes=True, **settings):
    """Fails unless jm takes every node."""
    options = quiet_options(optimizes)
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    return jm.onnx.InferenceSession(model, options, **settings)


def assert_agree(session, reference, feed, tolerance=1e-5):
    for got, wanted in zip(session.run(None, feed), reference.run(None, feed), strict=True):
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance, strict=True)
        else:
            np.testing.assert_array_equal(got, wanted, strict=True)
