"""An encoder of MiniLM's structure with random weights: as exporters write it in ONNX, and in PyTorch."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

VOCABULARY, POSITIONS, WIDTH, INNER, HEADS, LAYERS = 30522, 512, 384, 1536, 12, 6
EPSILON = 1e-5


def weight_shapes() -> list[tuple[int, ...]]:
    """In the order of their use, which onnx_direct.c follows too."""
    norm = [(WIDTH,), (WIDTH,)]
    attention = [(WIDTH, WIDTH), (WIDTH,)] * 4
    layer = [*attention, *norm, (WIDTH, INNER), (INNER,), (INNER, WIDTH), (WIDTH,), *norm]
    return [(VOCABULARY, WIDTH), (2, WIDTH), (POSITIONS, WIDTH), *norm, *layer * LAYERS]


def random_weights() -> list[Any]:
    """Values that f16 holds, so that one reference serves both types."""
    random = np.random.default_rng(0)
    spread = {1: 0.7, 2: 0.05}
    return [
        np.float16(random.standard_normal(shape, np.float32) * spread[len(shape)])
        for shape in weight_shapes()
    ]


class OnnxEncoder:
    def __init__(self, weights: list[Any], dtype: str) -> None:
        import onnx

        self.onnx, self.dtype, self.weights = onnx, np.dtype(dtype), iter(weights)
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def node(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """An input is a name, or else a constant."""
        names = [given if isinstance(given, str) else self.constant(np.asarray(given)) for given in inputs]
        output = f"v{len(self.nodes)}"
        self.nodes.append(self.onnx.helper.make_node(kind, names, [output], **attributes))
        return output

    def constant(self, array: Any) -> str:
        name = f"c{len(self.constants)}"
        array = array.astype(self.dtype) if array.dtype.kind == "f" else array
        self.constants.append(self.onnx.numpy_helper.from_array(array, name))
        return name

    def linear(self, x: str) -> str:
        return self.node("Add", self.node("MatMul", x, next(self.weights)), next(self.weights))

    def norm(self, x: str) -> str:
        node = self.node
        centred = node("Sub", x, node("ReduceMean", x, axes=[-1]))
        spread = node("Sqrt", node("Add", node("ReduceMean", node("Pow", centred, 2.0), axes=[-1]), EPSILON))
        return node("Add", node("Mul", node("Div", centred, spread), next(self.weights)), next(self.weights))

    def layer(self, x: str, mask: str) -> str:
        node = self.node
        q, k, v = (
            node("Transpose", node("Reshape", self.linear(x), [0, 0, HEADS, -1]), perm=order)
            for order in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
        )
        scores = node("Add", node("Div", node("MatMul", q, k), math.sqrt(WIDTH // HEADS)), mask)
        mixed = node("Transpose", node("MatMul", node("Softmax", scores, axis=3), v), perm=[0, 2, 1, 3])
        x = self.norm(node("Add", self.linear(node("Reshape", mixed, [0, 0, WIDTH])), x))
        h = self.linear(x)
        h = node("Mul", node("Mul", h, node("Add", node("Erf", node("Div", h, math.sqrt(2))), 1.0)), 0.5)
        return self.norm(node("Add", self.linear(h), x))

    def model(self) -> bytes:
        node, helper = self.node, self.onnx.helper
        code = helper.np_dtype_to_tensor_dtype(self.dtype)
        length = node("Gather", node("Shape", "ids"), [1])
        places = node("Slice", np.arange(POSITIONS)[None], [0], length, [1])
        words, kinds, positions = (
            node("Gather", next(self.weights), ids) for ids in ("ids", "kinds", places)
        )
        x = self.norm(node("Add", node("Add", words, kinds), positions))
        mask = node(
            "Mul", node("Sub", 1.0, node("Cast", node("Unsqueeze", "mask", [1, 2]), to=code)), -65504.0
        )
        for _ in range(LAYERS):
            x = self.layer(x, mask)
        info, int64 = helper.make_tensor_value_info, self.onnx.TensorProto.INT64
        inputs = [info(name, int64, ["batch", "length"]) for name in ("ids", "kinds", "mask")]
        graph = helper.make_graph(
            self.nodes, "encoder", inputs, [info(x, code, ["batch", "length", WIDTH])], self.constants
        )
        return bytes(
            helper.make_model(
                graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)]
            ).SerializeToString()
        )


def torch_encode(weights: Iterator[Any], ids: Any, kinds: Any) -> Any:
    """With no mask, since one sentence has no padding, and PyTorch is faster without."""
    import torch
    from torch.nn import functional

    def linear(x: Any) -> Any:
        matrix, bias = next(weights), next(weights)
        return torch.addmm(bias, x, matrix)

    def norm(x: Any) -> Any:
        return functional.layer_norm(x, (WIDTH,), next(weights), next(weights), EPSILON)

    length = len(ids)
    x = norm(
        functional.embedding(ids, next(weights))
        + functional.embedding(kinds, next(weights))
        + next(weights)[:length]
    )
    for _ in range(LAYERS):
        q, k, v = (linear(x).view(1, length, HEADS, -1).transpose(1, 2) for _ in range(3))
        mixed = functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).reshape(length, WIDTH)
        x = norm(linear(mixed) + x)
        x = norm(linear(functional.gelu(linear(x))) + x)
    return x
