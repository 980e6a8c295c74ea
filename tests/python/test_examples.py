"""What the documentation and the examples show."""

import math
import re

import numpy as np
import pytest

from daemons import SOURCE


def test_the_manual_shows_true_output(python):
    report = python("-m", "doctest", "-v", SOURCE / "docs/python.md")
    assert re.search(r"^\d\d passed", report, re.MULTILINE), report


def test_nearest_neighbour_example(python):
    example = SOURCE / "client/python/examples/nearest.py"
    output = python(example, "--points", 3000, "--queries", 1000, "--workers", 3)
    assert re.fullmatch(r"1000 queries on cpu:0 in \S+ s; 0 differ from NumPy\n", output)


def test_the_readme_opens_with_ten_lines_that_run(python, tmp_path):
    script = re.search(r"```python\n(.*?)```", (SOURCE / "README.md").read_text(), re.DOTALL)[1]
    (tmp_path / "readme.py").write_text(script)
    assert len(script.splitlines()) == 10
    assert python(tmp_path / "readme.py") == "[0, 1, 2, 3, 4]\n"


SEARCH = SOURCE / "client/python/examples/semantic_search.py"
QUERY = "A puppy plays outside."
LINES = [
    *(f"The invoice number is {number}." for number in range(8)),
    "A young dog is running in the garden.",
    "Interest rates rose again in the spring.",
    "The kitten sleeps.",
]


@pytest.fixture(scope="module")
def model_files():
    from huggingface_hub import hf_hub_download

    try:
        return [
            hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", name)
            for name in ("model.safetensors", "tokenizer.json")
        ]
    except OSError as error:
        pytest.skip(f"the model cannot be downloaded: {error}")


erf = np.vectorize(math.erf, otypes=[np.float32])


def embedding_by_numpy(w, tokens):
    def dense(x, name):
        return x @ w[name + ".weight"].T + w[name + ".bias"]

    def normalised(x, name):
        standard = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-12)
        return standard * w[name + ".LayerNorm.weight"] + w[name + ".LayerNorm.bias"]

    rows = {"word": tokens, "position": range(len(tokens)), "token_type": 0}
    x = normalised(
        sum(w[f"embeddings.{name}_embeddings.weight"][at] for name, at in rows.items()), "embeddings"
    )
    for layer in range(6):
        at = f"encoder.layer.{layer}."
        q, k, v = (
            dense(x, at + "attention.self." + name).reshape(-1, 12, 32) for name in ("query", "key", "value")
        )
        e = np.exp(np.einsum("ihd,jhd->hij", q, k) / math.sqrt(32))
        mixed = np.einsum("hij,jhd->ihd", e / e.sum(2, keepdims=True), v).reshape(x.shape)
        x = normalised(x + dense(mixed, at + "attention.output.dense"), at + "attention.output")
        inner = dense(x, at + "intermediate.dense")
        inner *= (1 + erf(inner / math.sqrt(2))) / 2
        x = normalised(x + dense(inner, at + "output.dense"), at + "output")
    return x.mean(0) / np.linalg.norm(x.mean(0))


def test_semantic_search_with_a_real_model(python, start_daemon, model_files, tmp_path):
    from safetensors.numpy import load_file
    from tokenizers import Tokenizer

    (tmp_path / "lines").write_text("\n".join(LINES))
    script = f"""
import multiprocessing, sys, numpy as np
multiprocessing.set_start_method("fork")
sys.argv[1:] = {QUERY!r}, "{tmp_path}/lines"
exec(open("{SEARCH}").read())
np.save("{tmp_path}/vectors.npy", vectors)
"""
    daemon = start_daemon("--max-device-memory", "128M")  # the weights take 87, and there are four workers
    printed = python("-c", script, JM_SOCKET=daemon.socket, HF_HUB_OFFLINE="1").splitlines()
    weights, tokenizer = load_file(model_files[0]), Tokenizer.from_file(model_files[1]).compile()
    expected = np.array(
        [embedding_by_numpy(weights, tokenizer.encode(text, padding=None).ids) for text in [QUERY, *LINES]]
    )
    np.testing.assert_allclose(np.load(tmp_path / "vectors.npy"), expected, atol=1e-5)
    assert [line.split("  ")[1] for line in printed] == [
        LINES[row] for row in np.argsort(-expected[1:] @ expected[0])[:10]
    ]
    assert "dog" in printed[0] and len(SEARCH.read_text().splitlines()) < 80
