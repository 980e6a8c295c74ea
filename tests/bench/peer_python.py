"""One side of `jm-bench python`. Each line of JSON calls a method of Side. A wrong result has time 0."""

import importlib
import itertools
import json
import math
import operator
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jm
import numpy as np
from numpy.typing import NDArray

STARTS = 7
JMD = Path(__file__).parents[2] / "bin/jmd"
FIRST_PRODUCT = """
import sys, time, numpy as np
a = np.ones((256, 256), np.float32)
start = time.perf_counter()
import jm
d = jm.matmul(a, a, device=sys.argv[1])
print((time.perf_counter() - start) * bool((d == 256).all()))
"""

random = np.random.default_rng(0)


def draw(*shape: int) -> NDArray[Any]:
    """Values that bf16 holds exactly."""
    return random.integers(-64, 65, shape).astype(np.float32) / 64


def is_close(found: Any, expected: Any) -> bool:
    found, expected = np.asarray(found, float), np.asarray(expected, float)
    return found.shape == expected.shape and np.allclose(found, expected, 0.02, 0.01 * np.abs(expected).max())


def layer(gelu: Callable[[Any], Any], a: Any, b: Any, bias: Any) -> Any:
    return gelu(a @ b + bias)


def exact_gelu(x: NDArray[Any]) -> Any:
    return x / 2 * (1 + np.vectorize(math.erf)(x / math.sqrt(2)))


def first_uses(device: str) -> float:
    """The slowest, under a daemon that has compiled nothing."""
    pair = [np.abs(draw(256, 256)) + 0.5 for _ in range(2)]
    uses: dict[str, Callable[..., Any]] = {
        name: getattr(operator, name)
        for name in "add sub mul truediv floordiv mod pow matmul lt le eq ne".split()
    }
    uses |= {"neg": lambda x, _: -x, "abs": lambda x, _: abs(x), "scale": lambda x, _: x * 0.5}
    for name, axis in itertools.product("sum mean var max min argmax argmin any all".split(), (None, 0, 1)):
        uses[f"{name} along {axis}"] = partial(
            lambda how, x, _: how(x), operator.methodcaller(name, axis=axis)
        )
    rounded = [x.astype(jm.bfloat16).astype(np.float32) for x in pair]
    ours, seconds = [jm.array(x, jm.bfloat16, device) for x in rounded], {}
    for name, use in uses.items():
        start = time.perf_counter()
        result = use(*ours)
        jm.synchronize()
        seconds[name] = time.perf_counter() - start
        if not is_close(result, use(*rounded)):
            return 0
    slowest = max(seconds, key=seconds.__getitem__)
    print(f"jm-bench: the slowest first use is {slowest}", file=sys.stderr)
    return seconds[slowest]


class Side:
    upload: Callable[[NDArray[Any]], Any]
    download: Callable[[Any], Any]
    synchronize: Callable[[], None]
    layer: Callable[..., Any]

    def __init__(self) -> None:
        self.counts = {"wait": 200, "queue": 1000}  # of calls in a turn
        self.values = {"product": [draw(256, 256), draw(256, 256)], "sum": [draw(1000), draw(1000)]}
        self.values["layer"] = [*self.values["product"], draw(256)]
        self.values["new_product"], self.values["new_sum"] = (
            [draw(512, 256), draw(256, 512)],
            [draw(4096), draw(4096)],
        )
        shapes = list(itertools.product(range(128, 512), range(128, 512, 8)))
        self.new_shapes = iter(random.permutation(shapes).tolist())
        self.new_lengths = iter(random.permutation(range(8, 4096)).tolist())

    def open_jm(self, device: str) -> int:
        self.upload, self.download = partial(jm.array, dtype=jm.bfloat16, device=device), np.asarray
        self.synchronize = jm.synchronize
        self.layer = jm.compile(lambda a, b, bias: jm.gelu(a @ b + bias))
        return 0

    def open_torch(self, device: str) -> int:
        torch: Any = importlib.import_module("torch")
        torch.set_grad_enabled(False)
        is_gpu = device.startswith("cuda")
        self.upload = partial(torch.tensor, dtype=torch.bfloat16, device=device if is_gpu else "cpu")
        self.download = lambda x: x.float().cpu().numpy()
        # A stream's own wait is quicker than torch.cuda.synchronize.
        self.synchronize = torch.cuda.current_stream().synchronize if is_gpu else lambda: None
        self.layer = partial(layer, torch.nn.functional.gelu)
        return 0

    def limit_calls(self, count: str) -> int:
        self.counts = dict.fromkeys(self.counts, int(count))
        return 0

    def indices(self, task: str, count: int) -> list[list[Any]]:
        """Which part of each operand each call takes."""
        if task == "new_product":
            return [[np.s_[:m], np.s_[:, :n]] for m, n in itertools.islice(self.new_shapes, count)]
        return [[np.s_[:n]] * 2 for n in itertools.islice(self.new_lengths, count)]

    def take_turn(self, case: str) -> float:
        """The seconds for one call."""
        task, manner = case.split()
        count, values = self.counts[manner], self.values[task]
        operands = [self.upload(x) for x in values]
        calls = [operands] * count
        if task.startswith("new"):
            indices = self.indices(task, count)
            calls = [list(map(operator.getitem, operands, each)) for each in indices]
            values = list(map(operator.getitem, values, indices[-1]))
        plain = operator.matmul if "product" in task else operator.add
        call, truth = (self.layer, partial(layer, exact_gelu)) if task == "layer" else (plain, plain)
        synchronize, waits = self.synchronize, manner == "wait"
        synchronize()
        start = time.perf_counter()
        for each in calls:
            result = call(*each)
            if waits:
                synchronize()
        synchronize()
        seconds = (time.perf_counter() - start) / len(calls)
        return seconds * is_close(self.download(result), truth(*values))

    def first_uses(self, device: str) -> str:
        with tempfile.TemporaryDirectory() as cache:
            env = {name: value for name, value in os.environ.items() if name != "JM_SOCKET"}
            command = [str(JMD), "--devices", device.split(":")[0], "--", sys.executable, __file__, device]
            return subprocess.check_output(command, env={**env, "XDG_CACHE_HOME": cache}, text=True).strip()

    def first_product(self, device: str) -> float:
        """The package has its bytecode, as once installed."""
        with tempfile.TemporaryDirectory() as cache:
            command = [sys.executable, "-X", f"pycache_prefix={cache}", "-c", FIRST_PRODUCT, device]
            env = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}
            seconds = [float(subprocess.check_output(command, env=env)) for _ in range(STARTS + 1)]
        return min(seconds) and statistics.median(seconds[1:])

    def map(self, _: str, tensors: dict[str, list[Any]]) -> int:
        types = {"bf16": jm.bfloat16, "f32": np.float32, "s64": np.int64}
        self.mapped = {
            name: np.memmap(path, types[kind], "r+", shape=(m, n))
            for name, (path, kind, m, n) in tensors.items()
        }
        return 0

    def open_search(self, device: str) -> int:
        """Leaves its first result for the judge."""
        index = jm.constant(self.mapped["b"], device=device)
        self.queries = jm.array(self.mapped["a"], device=device)
        self.compiled: Callable[[jm.Array], Any] = jm.compile(lambda queries: jm.topk(queries @ index.mT, 10))
        self.mapped["score"][:], self.mapped["index"][:] = self.compiled(self.queries)
        return 0

    def search(self, repeats: str) -> int:
        for _ in range(int(repeats)):
            self.compiled(self.queries)
            jm.synchronize()
        return 0


if __name__ == "__main__" and sys.argv[1:]:
    print(first_uses(sys.argv[1]))
elif __name__ == "__main__":
    side = Side()
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        print(getattr(side, method)(*arguments), flush=True)
