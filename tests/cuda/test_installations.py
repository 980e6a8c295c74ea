"""Drivers and GPUs as people have them, played by the simulated driver."""

import json
import os
import subprocess

import pytest

from daemons import BUILD, JMD

SIMULATED = BUILD / "tests/cuda/simulated"
MAJOR = int(next(SIMULATED.glob("libcudart.so.*")).suffix[1:])
UUID = "02020202-0202-0202-0202-020202020202"  # of the second GPU


def playing(gpus="", **variables):
    return {
        "LD_LIBRARY_PATH": str(SIMULATED),
        "JM_SIMULATED_GPUS": gpus,
        "CUDA_VISIBLE_DEVICES": "0,1",
        **variables,
    }


def gpus_of(daemon):
    devices = json.loads(daemon.jmctl("query", "--json").stdout)["devices"]
    return [device for device in devices if device["name"].startswith("cuda")]


def test_a_driver_of_an_older_major_version_is_named_with_the_runtime(start_daemon):
    daemon = start_daemon("--devices", "cpu,cuda", env=playing(JM_SIMULATED_DRIVER=f"{MAJOR - 1}040"))
    (gpu,) = gpus_of(daemon)
    assert (
        f"supports CUDA {MAJOR - 1}.4, which is too old for this worker's runtime, CUDA {MAJOR}."
        in gpu["note"]
    )


def test_an_image_that_an_older_driver_refuses_is_logged_and_compiled(start_daemon):
    daemon = start_daemon(
        "--devices", "cuda", env=playing("refused_images=1", JM_SIMULATED_DRIVER=f"{MAJOR}000")
    )
    copies = [BUILD / "tests/bin/test_cuda_routes", "zeroes_reused_memory"]
    subprocess.run(copies, env=daemon.env, check=True, timeout=120)
    assert "cannot load the built-in kernels of apply.cu (simulated error 222)" in daemon.log()


@pytest.mark.parametrize(("second", "prefix"), [("mig=1", "MIG"), ("", "GPU")])
def test_a_gpu_is_chosen_by_the_uuid_that_nvidia_smi_prints(start_daemon, second, prefix):
    daemon = start_daemon("--devices", f"{prefix}-{UUID}", env=playing(f"mig=1;{second}"))
    assert [(gpu["name"], gpu["uuid"]) for gpu in gpus_of(daemon)] == [("cuda:1", f"{prefix}-{UUID}")]


@pytest.mark.parametrize(
    ("setting", "status"),
    [
        (playing(JM_SIMULATED_DRIVER="0"), 77),
        (playing(CUDA_VISIBLE_DEVICES=""), 77),
        (playing(JM_SIMULATED_DRIVER="11080"), 1),
        (playing("broken=1"), 1),
        (playing(), 0),
    ],
)
def test_a_test_is_skipped_only_where_there_is_no_gpu(tmp_path, setting, status):
    test = [BUILD / "tests/bin/test_cuda_routes", "zeroes_reused_memory"]
    command = [BUILD / "tests/bin/with-gpu", JMD, "--devices", "cpu,cuda", "--", *test]
    env = {**os.environ, "XDG_CACHE_HOME": str(tmp_path), **setting}
    assert subprocess.run(command, env=env, check=False, timeout=120).returncode == status
