import json
import os
import pty
import re
import resource
import signal
import subprocess
import time
from pathlib import Path

import pytest

from daemons import JMCTL, JMD

SMALL = ["gemm", "--random", "8x8:8x8"]


@pytest.mark.parametrize(
    "command", ["", "query", "submit", "submit gemm", "submit apply", "status", "rescan"]
)
def test_help_has_examples(offline, command):
    text = offline(*command.split(), "--help").stdout
    assert text.startswith("Usage: jmctl") and "Examples:" in text


def test_version(offline):
    assert re.fullmatch(r"jmctl \d+\.\d+\.\d+\n", offline("--version").stdout)


@pytest.mark.parametrize(
    "arguments", ["", "dance", "submit", "status now", "status --json --prometheus", "query --m"]
)
def test_bad_command_lines(offline, arguments):
    done = offline(*arguments.split(), status=2)
    assert done.stderr and not done.stdout


@pytest.mark.parametrize("arguments", [["query"], ["status"], ["rescan"], ["submit", *SMALL]])
def test_no_daemon(offline, arguments):
    errors = offline(*arguments, status=3).stderr
    assert "absent.sock" in errors and "jmd" in errors


def test_lost_output_is_a_failure(offline):
    with open("/dev/full", "w") as full:
        assert "No space left" in offline("query", "--arch", "all", stdout=full, status=1).stderr


def test_a_limit_on_file_size_is_named_and_kills_nothing(alone):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1024, 1024))

    assert "ulimit -f" in alone("submit", *SMALL, status=1, preexec_fn=limit).stderr
    command = [JMD, "--devices", "cpu", "--", JMCTL, "submit", *SMALL]
    done = subprocess.run(
        command, env=alone.env, preexec_fn=limit, capture_output=True, text=True, timeout=60
    )
    assert done.returncode in (1, 2) and "a ledger within `ulimit -f`" in done.stderr


def test_status_counts_jobs(alone):
    alone.submit(*SMALL, "--repeat", 3)
    alone.refusal(*SMALL, "--tile", "99x99x99")
    status = alone.json("status")
    assert status["jobs"] == {"done": 3, "merged": 0, "failed": 1, "in_flight": 0} and status["failures"] == {
        "unsupported": 1
    }
    [device] = status["devices"]
    assert (device["name"], device["restarts"], device["memory_used"]) == ("cpu:0", 0, 0) and device["pid"]
    assert "3 done, 1 failed (1 unsupported)" in alone("status").stdout

    lines = alone("status", "--prometheus").stdout.splitlines()
    samples = dict(line.split() for line in lines if not line.startswith("#"))
    assert samples["jm_jobs_done_total"] == samples['jm_device_jobs_done_total{device="cpu:0"}'] == "3"
    assert samples['jm_jobs_failed_total{cause="unsupported"}'] == "1"
    assert {series.split("{")[0] for series in samples} <= {
        line.split()[2] for line in lines if "# TYPE" in line
    }


def test_watch_refreshes_until_interrupted(alone):
    with alone.start("status", "--watch", "--json") as process:
        try:
            assert json.loads(process.stdout.readline())["jobs"]["done"] == 0
            alone.submit(*SMALL)
            assert any(json.loads(process.stdout.readline())["jobs"]["done"] == 1 for _ in range(30))
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0


def test_rescan(alone):
    assert "cpu:0" in alone("rescan").stdout
    alone.submit(*SMALL, "--check")


def test_a_stopped_daemon_is_none_and_ctrl_c_still_works(alone, start_daemon):
    daemon = start_daemon()
    alone.env = daemon.env
    long_job = ["submit", "gemm", "--random", "1024x1024:1024x1024", "--repeat", 100000]
    running = [alone.start(*command) for command in (long_job, long_job, ["selftest"])]
    others, pids = [], []
    try:
        while (
            len({client["pid"] for client in alone.json("status")["clients"] if client["jobs"]["done"]}) < 3
        ):
            assert all(process.poll() is None for process in running)
        pids = [daemon.process.pid, alone.json("status")["devices"][0]["pid"]]
        for pid in pids:
            os.kill(pid, signal.SIGSTOP)
        commands = [long_job, long_job, ["status"], ["query"], ["rescan"], ["selftest"]]
        others = [alone.start(*command) for command in commands]
        status = Path(f"/proc/{others[0].pid}/status")
        while not int(re.search(r"SigCgt:\s*(\w+)", status.read_text())[1], 16) >> signal.SIGINT - 1 & 1:
            assert others[0].poll() is None
            time.sleep(0.01)
        for process in (running[0], others[0]):
            process.send_signal(signal.SIGINT)
            assert "cancelled" in process.communicate(timeout=60)[1] and process.returncode == 1
        for process in running[1:] + others[1:]:
            assert "does not answer" in process.communicate(timeout=60)[1] and process.returncode == 3
    finally:
        for process in running + others:
            process.kill()
        for pid in pids:
            os.kill(pid, signal.SIGCONT)


def test_progress_and_ctrl_c(alone):
    terminal, its_end = pty.openpty()
    long_job = ["gemm", "--random", "2048x2048:2048x2048", "--repeat", 100000, "-o", "d=d.npy"]
    with alone.start("submit", *long_job, stderr=its_end) as process, open(terminal, "rb", 0) as screen:
        os.close(its_end)
        try:
            assert b"Ctrl-C cancels" in screen.read(1000)
            [client] = (client for client in alone.json("status")["clients"] if client["pid"] == process.pid)
            assert client["devices"] == ["cpu:0"] and client["host_memory_used"] >= 3 * 4 * 2048**2
        finally:
            process.send_signal(signal.SIGINT)
        while b"cancelled" not in screen.read(1000):
            pass
    assert process.returncode == 1 and alone.files() == []
    assert alone.json("status")["jobs"]["in_flight"] == 0
