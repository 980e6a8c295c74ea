"""Exports real models as their users would, and holds jm against ONNX Runtime's CPU provider on each.

    PYTHONPATH=build/python build/bin/jmd -- python3 tests/onnx/real_models.py FOLDER [TEXT]

It keeps the files in FOLDER, and tries those whose names hold TEXT. Exporting needs torch, transformers and
onnxscript, and the network.
"""

import itertools
import sys
from pathlib import Path
from typing import Any

import jm.onnx
import numpy as np
import onnxruntime

MODELS = {
    "google-bert/bert-base-uncased": "AutoModel",
    "cross-encoder/ms-marco-MiniLM-L6-v2": "AutoModelForSequenceClassification",
    "distilbert/distilgpt2": "AutoModelForCausalLM",
}
OPSETS = (14, 18, 23)  # the first is by PyTorch's older exporter
TOLERANCES = {"float32": 1e-4, "float16": 2e-2}  # of the largest value; in f16 that provider works in f32


def tokens(batch: int, length: int) -> dict[str, Any]:
    ids = np.random.default_rng(length).integers(1000, 30000, (batch, length))
    mask = np.arange(length) < np.linspace(length, length // 2 + 1, batch)[:, None]
    return {"input_ids": ids, "attention_mask": mask.astype(np.int64)}


def export(name: str, dtype: str, opset: int, path: Path) -> None:
    import torch
    import transformers

    class FirstOutput(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = getattr(transformers, MODELS[name]).from_pretrained(
                name, dtype=getattr(torch, dtype)
            )
            self.model.config.use_cache = False

        def forward(self, input_ids: Any, attention_mask: Any) -> Any:
            return self.model(input_ids=input_ids, attention_mask=attention_mask)[0]

    feed = {key: torch.from_numpy(value) for key, value in tokens(2, 7).items()}
    free = {key: {0: "batch", 1: "length"} for key in feed}
    way = {"dynamo": False, "dynamic_axes": free} if opset < 18 else {"dynamo": True, "dynamic_shapes": free}
    torch.onnx.export(
        FirstOutput().eval(),
        tuple(feed.values()),
        path,
        input_names=list(feed),
        opset_version=opset,
        verbose=False,
        **way,
    )


def check(path: Path, tolerance: float) -> bool:
    session = jm.onnx.InferenceSession(path)
    reference = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    errors = []
    for feed in (tokens(1, 5), tokens(3, 21), tokens(1, 70)):
        got, wanted = (np.float64(side.run(None, feed)[0]) for side in (session, reference))
        errors.append(np.abs(got - wanted).max() / np.abs(wanted).max())
    left = sorted({f"{node.operator} ({node.reason})" for node in jm.onnx.fallbacks(session)})
    is_good = np.max(errors) <= tolerance and not left
    print(f"{path.stem:44} error {np.max(errors):.1e}", "ok" if is_good else "FAILED", *left, flush=True)
    return bool(is_good)


def main(folder: str, only: str = "") -> bool:
    outcomes = []
    for name, dtype, opset in itertools.product(MODELS, TOLERANCES, OPSETS):
        path = Path(folder, f"{Path(name).name}-{dtype}-opset{opset}.onnx")
        if only in path.name:
            if not path.exists():
                export(name, dtype, opset, path)
            outcomes.append(check(path, TOLERANCES[dtype]))
    return bool(outcomes) and all(outcomes)


if __name__ == "__main__":
    sys.exit(__doc__ if len(sys.argv) not in (2, 3) else not main(*sys.argv[1:]))
