"""jm-bench's PyTorch peer.

Prints three lines, each empty if its package is missing: the paths of NumPy's OpenBLAS and of PyTorch's
library, which holds MKL, and a name. Then answers each line of JSON: [METHOD, a, b, d] names a product,
["run", N] computes it N times, and ["store"] brings the last result to d.
"""

import functools
import importlib.util
import json
import mmap
import os
import sys
from pathlib import Path

TYPES = {"f32": "float32", "bf16": "bfloat16", "s8": "int8", "s32": "int32"}


def bundled(package, pattern):
    spec = importlib.util.find_spec(package)
    return next(Path(spec.origin).parent.parent.glob(pattern), "") if spec else ""


def serve():
    threads = len(os.sched_getaffinity(0))
    os.environ.setdefault("OMP_PROC_BIND", "true")
    import torch

    mappings = {}

    def tensor(path, type_name, sizes, strides):
        with open(path, "r+b") as file:
            inode = os.fstat(file.fileno()).st_ino
            memory = mappings.pop(inode, None) or mmap.mmap(
                file.fileno(), 0, mmap.MAP_SHARED | mmap.MAP_POPULATE
            )
        mappings[inode] = memory
        if len(mappings) > 3:  # shapes share their three buffers, which stay mapped
            del mappings[next(iter(mappings))]
        return torch.frombuffer(memory, dtype=getattr(torch, TYPES[type_name])).as_strided(sizes, strides)

    def prepare(method, a, b, d):
        if method == "linear":  # the only way to oneDNN's f32 product; it cannot write to d
            linear = torch.ops.mkldnn._linear_pointwise.default
            return functools.partial(linear, a, b.t(), None, "none", [], "")
        return functools.partial(torch._int_mm if a.dtype == torch.int8 else torch.matmul, a, b, out=d)

    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    print("PyTorch", torch.__version__.partition("+")[0], flush=True)
    call = d = result = None
    for line in sys.stdin:
        command, *arguments = json.loads(line)
        if command == "run":
            for _ in range(arguments[0]):
                result = call()
        elif command == "store":
            d.copy_(result)
        else:
            a, b, d = (tensor(*argument) for argument in arguments)
            call, result = prepare(command, a, b, d), None
        print("done", flush=True)


if __name__ == "__main__":
    library = bundled("torch", "torch/lib/libtorch_cpu.so")
    print(bundled("numpy", "numpy.libs/libscipy_openblas64_*"), library, sep="\n", flush=True)
    if library:
        serve()
