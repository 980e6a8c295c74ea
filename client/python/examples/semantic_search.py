"""Finds the ten lines of a file that are nearest in meaning to a query, with all-MiniLM-L6-v2.

pip install huggingface_hub "tokenizers>=1"
python3 semantic_search.py "how do I install it?" README.md
"""

import multiprocessing
import sys
from functools import cache
from pathlib import Path
from typing import Any

import jm
import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

MODEL, LAYERS, HEADS, WORKERS = "sentence-transformers/all-MiniLM-L6-v2", 6, 12, 4
w: dict[str, jm.Array] = {}


@cache
def load(weights: str, vocabulary: str) -> Any:
    w.update(jm.constant(weights))  # every worker brings the same bytes, so the device holds them once
    return Tokenizer.from_file(vocabulary).compile()


def linear(x: jm.Array, name: str) -> jm.Array:
    return x @ w[f"{name}.weight"].mT + w[f"{name}.bias"]


def norm(x: jm.Array, name: str) -> jm.Array:
    return jm.layer_norm(x, w[f"{name}.LayerNorm.weight"], w[f"{name}.LayerNorm.bias"], eps=1e-12)


@jm.compile  # one graph for each length
def encode(tokens: Any) -> jm.Array:
    x = w["embeddings.word_embeddings.weight"][tokens] + w["embeddings.token_type_embeddings.weight"][0]
    x = norm(x + w["embeddings.position_embeddings.weight"][: len(tokens)], "embeddings")
    for at in (f"encoder.layer.{layer}" for layer in range(LAYERS)):
        parts = (linear(x, f"{at}.attention.self.{part}") for part in ("query", "key", "value"))
        q, k, v = (part.reshape(len(x), HEADS, -1).transpose(1, 0, 2) for part in parts)
        attended = jm.attention(q, k, v).transpose(1, 0, 2).reshape(x.shape)
        x = norm(x + linear(attended, f"{at}.attention.output.dense"), f"{at}.attention.output")
        inner = jm.gelu(linear(x, f"{at}.intermediate.dense"))
        x = norm(x + linear(inner, f"{at}.output.dense"), f"{at}.output")
    mean = x.mean(axis=0)
    return mean * jm.rsqrt((mean * mean).sum())


def embed(files: tuple[str, str], text: str) -> Any:
    return np.asarray(encode(np.array(load(*files).encode(text, padding=None).ids)))


def embed_all(texts: list[str]) -> jm.Array:
    files = tuple(hf_hub_download(MODEL, name) for name in ("model.safetensors", "tokenizer.json"))
    with multiprocessing.Pool(WORKERS) as pool:
        return jm.array(pool.starmap(embed, [(files, text) for text in texts]), device="auto")


if __name__ == "__main__":
    query, path = sys.argv[1:]
    lines = [line for line in Path(path).read_text().splitlines() if line.strip()]
    vectors = embed_all([query, *lines])
    scores, rows = jm.topk(vectors[1:] @ vectors[0], min(10, len(lines)))
    for score, row in zip(scores.tolist(), rows.tolist(), strict=True):
        print(f"{score:.3f}  {lines[row]}")
