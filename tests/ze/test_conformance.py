"""The conformance suite, on the shipped SPIR-V as the test driver runs it."""

import os
import subprocess

import pytest

from daemons import BUILD
from posing import PosingDaemon

# BMG has PVC's kernels, so it draws other jobs. The emulation is not sanitized: one pose covers the worker.
POSES = ["bmg"] if os.environ.get("JM_SANITIZE") else ["dg2", "pvc", "pvc_vg", "bmg", "tgl"]


@pytest.mark.parametrize("pose", POSES)
def test_conformance(pose):
    options = f"--device ze:0 --count 4 --size 160 --programs 4 --threads 2 --seed {POSES.index(pose) + 1}"
    with PosingDaemon(pose) as daemon:
        assert subprocess.call([BUILD / "tests/bin/jm-conformance", *options.split()], env=daemon.env) == 0


def test_graphs():
    options = "--device ze:0 --graphs --count 6"
    with PosingDaemon("bmg") as daemon:
        assert subprocess.call([BUILD / "tests/bin/jm-conformance", *options.split()], env=daemon.env) == 0
