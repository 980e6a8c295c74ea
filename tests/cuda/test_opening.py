"""How the daemon opens and measures the simulated driver's GPUs."""

import json
import os
import subprocess

from daemons import BUILD, JMCTL, JMD


def run_private(folder, gpus, *arguments):
    env = {
        **os.environ,
        "LD_LIBRARY_PATH": str(BUILD / "tests/cuda/simulated"),
        "JM_SIMULATED_GPUS": gpus,
        "JM_SIMULATED_FOLDER": str(folder),
        "CUDA_VISIBLE_DEVICES": "0,1",
        "XDG_CACHE_HOME": str(folder),
    }
    return subprocess.run([JMD, *arguments], env=env, capture_output=True, text=True, timeout=120)


def test_an_exclusive_gpu_serves_jobs_or_else_the_program(tmp_path):
    take_gpu = ["flock", "-n", tmp_path / "gpu0"]
    job = [JMCTL, "submit", "gemm", "--random", "8x8:8x8", "--check", "--device", "cuda:0"]
    for _ in "uncached", "cached":
        result = run_private(tmp_path, "exclusive=1", "--devices", "cuda", "--", *take_gpu, JMCTL, "query")
        assert (result.returncode, result.stdout[:6]) == (0, "cuda:0")
    assert run_private(tmp_path, "exclusive=1", "--devices", "cuda", "--", *job).returncode == 0
    refused = run_private(tmp_path, "exclusive=1", "--devices", "cuda", "--", *take_gpu, *job)
    assert "jmctl: cuda:0 cannot be used" in refused.stderr


def test_a_gpu_that_outlasts_the_start_timeout_fails_the_self_test(tmp_path):
    flags = ["--devices", "cuda", "--start-timeout", "0.5"]
    result = run_private(tmp_path, "start_ms=40000", *flags, "--", JMCTL, "selftest")
    assert result.returncode == 1
    assert "cuda:0: FAILED: it cannot be used: its start outlasted --start-timeout" in result.stdout


def test_rates_show_slow_f64(tmp_path):
    without_gathering = "arch=75,slow_f64=200"  # gathered jobs are not slowed
    result = run_private(tmp_path, without_gathering, "--devices", "cuda", "--", JMCTL, "query", "--json")
    (gpu,) = json.loads(result.stdout)["devices"]
    rates = {rate["type"]: rate["flops"] for rate in gpu["rates"] if rate["precision"] == "full"}
    assert 0 < rates["f64"] < max(rates.values()) / 30
    assert gpu["link_rate"] > 0


def test_a_kernel_that_cannot_reach_the_host_is_proven_between_two_copies(tmp_path):
    result = run_private(tmp_path, "reaches_host=0", "--devices", "cuda", "--", JMCTL, "query", "--json")
    (gpu,) = json.loads(result.stdout)["devices"]
    gathered = [kernel for kernel in gpu["kernels"] if kernel["name"] == "cuda_small"]
    assert gathered
    assert not any(kernel["withdrawn"] for kernel in gathered)
