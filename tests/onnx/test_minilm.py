"""The real all-MiniLM-L6-v2, from its public file."""

import subprocess
import sys

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError

from daemons import BUILD
from sessions import all_on_jm, assert_agree, on_cpu


@pytest.fixture(scope="module")
def path():
    try:
        return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    except LocalEntryNotFoundError:
        pytest.skip("the model cannot be downloaded")


@pytest.fixture(scope="module")
def reference(path):
    return on_cpu(path)


def sentences(batch, length):
    """Random tokens. Each sentence is padded more than the one before."""
    ids = np.random.default_rng(length).integers(1000, 30000, (batch, length))
    mask = np.arange(length) < np.linspace(length, 1, batch)[:, None]
    return {"input_ids": ids * mask, "attention_mask": mask.astype(np.int64), "token_type_ids": ids % 2}


def test_it_runs_whole_at_any_batch_and_length(daemon, path, reference):
    session = all_on_jm(path)
    for shape in (1, 1), (1, 9), (3, 17), (1, 130), (1, 9):
        assert_agree(session, reference, sentences(*shape), 2e-5)


def test_bf16_is_close_and_not_the_same(daemon, path, reference):
    feed = sentences(1, 12)
    (got,), (wanted,) = all_on_jm(path, precision="bf16").run(None, feed), reference.run(None, feed)
    assert 1e-4 < np.linalg.norm(got - wanted) / np.linalg.norm(wanted) < 2e-2


def test_a_process_keeps_no_copy_of_the_weights(daemon, path):
    script = """
import re, sys, jm.onnx
def private_mib(): return int(re.search(r"RssAnon:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024
before = private_mib()
session = jm.onnx.InferenceSession(sys.argv[1])
print(private_mib() - before)
"""
    env = daemon.env | {"PYTHONPATH": str(BUILD / "python")}
    assert float(subprocess.check_output([sys.executable, "-c", script, path], env=env)) < 15  # they take 86


def test_the_c_example(daemon, path, reference):
    ids = np.array([[101, 7592, 2088, 102]])
    command = [BUILD / "examples/embed", BUILD / "lib/libjmonnx.so", path, *map(str, ids[0])]
    if not command[0].exists():
        pytest.skip("ONNX Runtime's library was not found")
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    printed = np.array(subprocess.check_output(command).split(), float)
    np.testing.assert_allclose(printed, reference.run(None, feed)[0][0].mean(0), atol=2e-5)
