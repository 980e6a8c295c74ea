"""The peers of `jm-bench reduce`. Each gives its ways to do a task, by name; a way returns its results."""

import importlib
import os
from typing import Any, Callable

import numpy as np
from reduce_truth import EPSILON, Array, Arrays, summed_axes

Way = Callable[[], dict[str, Any]]

MOST_SCORES = 1 << 30


class Peer:
    """Making one raises ImportError if its package is missing."""

    def ways(self, task: str, operands: Arrays) -> dict[str, Way]:
        raise NotImplementedError

    def finish(self) -> None:
        """Waits for the work that its ways have queued."""

    def to_numpy(self, result: Any) -> Array:
        return np.asarray(result)


class Faiss(Peer):
    def __init__(self) -> None:
        self.faiss = importlib.import_module("faiss")

    def ways(self, task: str, operands: Arrays) -> dict[str, Way]:
        index = self.faiss.IndexFlatIP(operands["b"].shape[1])
        index.add(operands["b"])

        def search(blas_from: int) -> dict[str, Any]:
            self.faiss.cvar.distance_compute_blas_threshold = blas_from
            return dict(zip(("score", "index"), index.search(operands["a"], operands["index"].shape[1])))

        ways: dict[str, Way] = {"faiss flat, BLAS": lambda: search(0)}
        if len(operands["a"]) == 1:
            ways["faiss flat"] = lambda: search(1 << 30)
        return ways


class ScikitLearn(Peer):
    def __init__(self) -> None:
        importlib.import_module("sklearn").set_config(assume_finite=True)
        self.cluster, self.metrics = map(importlib.import_module, ("sklearn.cluster", "sklearn.metrics"))

    def ways(self, task: str, operands: Arrays) -> dict[str, Way]:
        points, centres = operands["a"], operands["b"]
        model = self.cluster.KMeans(len(centres), init=centres, n_init=1, max_iter=1).fit(centres.copy())
        model.cluster_centers_ = centres
        return {
            "scikit-learn KMeans": lambda: {"label": model.predict(points)},
            "scikit-learn argmin": lambda: {"label": self.metrics.pairwise_distances_argmin(points, centres)},
        }


class PyTorch(Peer):
    def __init__(self, device: str) -> None:
        self.torch = importlib.import_module("torch")
        self.torch.set_grad_enabled(False)
        self.device = device
        if device == "cuda" and not self.torch.cuda.is_available():
            raise ImportError("this PyTorch cannot use the GPU")

    def upload(self, x: Array) -> Any:
        if x.dtype == np.uint16:
            return self.torch.from_numpy(x.view(np.int16)).view(self.torch.bfloat16).to(self.device)
        return self.torch.from_numpy(x).to(self.device)

    def finish(self) -> None:
        if self.device == "cuda":
            self.torch.cuda.synchronize()

    def to_numpy(self, result: Any) -> Array:
        if result.dtype == self.torch.bfloat16:
            return np.asarray(result.view(self.torch.int16).cpu().numpy()).view(np.uint16)
        return np.asarray(result.cpu().numpy())

    def used_memory(self) -> int:
        free, total = self.torch.cuda.mem_get_info() if self.device == "cuda" else (0, 0)
        return int(total - free)

    def copier(self, x: Array) -> Way:
        source = self.upload(x)
        target = self.torch.empty_like(source)
        return lambda: {"y": target.copy_(source)}

    def function(self, task: str, operands: Arrays) -> tuple[Callable[..., dict[str, Any]], list[str]]:
        """The task as a user would write it, and the operands that it takes."""
        torch = self.torch
        if task == "nearest":
            return lambda a, b, norms: {
                "label": torch.addmm(norms[0].to(a.dtype), a, b.T, alpha=-2).argmin(1)
            }, ["a", "b", "norms"]
        if task == "softmax":
            return lambda x: {"y": x.softmax(1)}, ["x"]
        if task == "layer_norm":
            return lambda x, g, h: {"y": torch.layer_norm(x, x.shape[1:], g[0], h[0], EPSILON)}, list("xgh")
        if task == "sums":
            axes = summed_axes(operands)
            return lambda x: {"y": x.sum(axes)}, ["x"]
        k, rows = operands["index"].shape[1], MOST_SCORES // len(operands["b"])

        def search(a: Any, b: Any) -> dict[str, Any]:
            scores, indices = zip(*[tuple((part @ b.T).topk(k)) for part in a.split(rows)])
            if len(scores) == 1:
                return {"score": scores[0], "index": indices[0]}
            return {"score": torch.cat(scores), "index": torch.cat(indices)}

        return search, ["a", "b"]

    def ways(self, task: str, operands: Arrays) -> dict[str, Way]:
        """The eager way comes first."""
        function, names = self.function(task, operands)
        inputs = [self.upload(operands[name]) for name in names]
        ways: dict[str, Way] = {"PyTorch eager": lambda: function(*inputs)}
        if os.environ.get("TORCHDYNAMO_DISABLE") != "1":
            self.torch.compiler.reset()
            compiled = self.torch.compile(function, dynamic=False)
            ways["PyTorch compiled"] = lambda: compiled(*inputs)
        return ways
