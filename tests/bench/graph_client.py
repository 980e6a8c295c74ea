"""graph_client.c's encoder, for `jm-bench python`. PyTorch only reads the case's file and judges."""

import sys

import jm
from graph_models import HEADS, LAYER, WIDTH, Case, torch


def linear(x: jm.Array, weight: jm.Array, bias: jm.Array) -> jm.Array:
    return x @ weight.mT + bias


def layer(x: jm.Array, w: list[jm.Array]) -> jm.Array:
    parts = linear(x, w[0], w[1]).reshape(*x.shape[:2], 3, HEADS, WIDTH // HEADS).transpose(2, 0, 3, 1, 4)
    attended = jm.attention(parts[0], parts[1], parts[2]).transpose(0, 2, 1, 3).reshape(x.shape)
    x = jm.layer_norm(linear(attended, w[2], w[3]) + x, w[4], w[5])
    return jm.layer_norm(linear(jm.gelu(linear(x, w[6], w[7])), w[8], w[9]) + x, w[10], w[11])


class Client:
    def __init__(self, task: str, path: str, kind: str, *words: str) -> None:
        *sizes, device, item = words
        torch.set_num_threads(1)
        self.case, self.item = Case(task, path, kind, *map(int, sizes)), int(item)
        table, positions, *w = (jm.constant(jm.from_dlpack(x), device=device) for x in self.case.weights)
        self.words = jm.from_dlpack(self.case.inputs[self.item : self.item + self.case.batch], device=device)

        @jm.compile
        def encode(words: jm.Array) -> jm.Array:
            x = jm.layer_norm(table[words] + positions[: words.shape[1]], w[0], w[1])
            for first in range(2, len(w), len(LAYER)):
                x = layer(x, w[first : first + len(LAYER)])
            return x

        self.encode = encode

    def check(self) -> str:
        found = torch.from_dlpack(self.encode(self.words).to_device("host"))
        return "right" if self.case.is_right(self.item, found) else "wrong"

    def run(self, repeats: int) -> str:
        for _ in range(repeats):
            self.encode(self.words)
            jm.synchronize()
        return "done"


if __name__ == "__main__":
    for method, *words in map(str.split, sys.stdin):
        if method == "open":
            client = Client(*words)
        print(client.run(int(words[-1])) if method == "run" else client.check(), flush=True)
