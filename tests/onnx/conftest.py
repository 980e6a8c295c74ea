"""These tests use the package in the build folder."""

import os
import sys

import pytest

from daemons import BUILD

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # or ONNX Runtime would use the network
sys.path.insert(0, str(BUILD / "python"))


@pytest.fixture(autouse=True)
def weights_folder(tmp_path, monkeypatch):
    """Each test saves weights in a folder of its own."""
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    return tmp_path
