"""jmctl run, and the private daemon that a job's ranks share."""

import os
import shutil
import signal
import socket as sockets
import struct
import subprocess
import sys
import uuid
from contextlib import ExitStack
from pathlib import Path

import pytest

from daemons import BUILD, JMCTL, wait_until
from preload import FORCED, LIBRARY, MOCK_CGROUP, jobs, routes, run

PRODUCT = [sys.executable, "-c", "import numpy as np; assert (np.ones((9, 8)) @ np.ones((8, 7)) == 8).all()"]


@pytest.fixture
def job(tmp_path):
    """The environment of a job of its own, on a node with no daemon."""
    return {
        **os.environ,
        "JM_SOCKET": str(tmp_path / "none"),
        "SLURM_JOB_ID": uuid.uuid4().hex,
        "XDG_CACHE_HOME": str(tmp_path),
    }


@pytest.fixture
def start_rank():
    """A rank prints its socket, and lasts until its input is closed."""
    with ExitStack() as stack:
        command = [JMCTL, "run", "--", "sh", "-c", "echo $JM_SOCKET; exec cat"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        yield lambda env: stack.enter_context(subprocess.Popen(command, env=env, **pipes))


def socket_of(rank):
    return Path(rank.stdout.readline().strip())


def jmctl_run(*words, env, jmctl=JMCTL):
    return subprocess.run([jmctl, "run", *words], env=env, capture_output=True, text=True, timeout=60)


def test_a_running_daemon_is_used(daemon):
    before = jobs(daemon)["done"]
    run([JMCTL, "run", "--", *PRODUCT], {"JM_SOCKET": daemon.socket, "JM_BLAS_MIN": "0"})
    assert jobs(daemon)["done"] == before + 1


def test_ranks_share_a_daemon_until_the_last_exits(job, start_rank):
    ranks = [start_rank(job) for _ in range(6)]
    (socket,) = {socket_of(rank) for rank in ranks}
    assert socket.parent.stat().st_mode & 0o777 == 0o700
    for rank in ranks[:-1]:
        rank.communicate()
    env = {"LD_PRELOAD": str(LIBRARY), "JM_SOCKET": str(socket), "JM_BLAS_MIN": "0"}
    assert routes(run(PRODUCT, env).stderr) == {("dgemm", FORCED): 1}
    ranks[-1].kill()
    wait_until(lambda: not socket.parent.exists())


def test_other_jobs_and_other_gpus_get_other_daemons(job, start_rank):
    changes = [{"SLURM_JOB_ID": uuid.uuid4().hex}, {"CUDA_VISIBLE_DEVICES": "7"}, {"ZE_AFFINITY_MASK": "7"}]
    envs = [job, *({**job, **change} for change in changes)]
    assert len({socket_of(start_rank(env)) for env in envs}) == 4


def test_ranks_share_a_daemon_only_if_they_may_open_the_same_gpus(job, start_rank, tmp_path):
    gpus = ["nvidia0", "nvidia1", "dri/renderD128", "nvidia-caps/nvidia-cap21"]
    for name in gpus:
        (tmp_path / "dev" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "dev" / name).touch()
    env = {**job, "LD_PRELOAD": str(MOCK_CGROUP), "MOCK_ROOT": str(tmp_path)}
    paths = [socket_of(start_rank({**env, "MOCK_DENIED": name})) for name in [*gpus, gpus[0]]]
    assert len(set(paths)) == 4 and paths[0] == paths[-1]


def test_a_rank_may_arrive_while_the_daemon_is_stopping(job):
    for _ in range(8):
        assert jmctl_run("--", JMCTL, "status", env=job).returncode == 0


def daemon_behind(socket):
    with sockets.socket(sockets.AF_UNIX) as probe:
        probe.connect(str(socket))
        return struct.unpack("3i", probe.getsockopt(sockets.SOL_SOCKET, sockets.SO_PEERCRED, 12))[0]


def test_a_killed_daemon_leaves_no_folder(job, start_rank):
    rank = start_rank(job)
    socket = socket_of(rank)
    os.kill(daemon_behind(socket), signal.SIGKILL)
    rank.communicate()
    wait_until(lambda: not socket.parent.exists())


def test_a_stopped_private_daemon_holds_up_no_rank_and_ends_with_the_last(job, start_rank):
    rank = start_rank(job)
    socket = socket_of(rank)
    os.kill(daemon_behind(socket), signal.SIGSTOP)
    assert jmctl_run("printenv", "JM_SOCKET", env=job).stdout == f"{socket}\n"
    rank.communicate()
    wait_until(lambda: not socket.parent.exists())


def test_a_private_daemon_stands_in_for_a_stopped_one(job, start_daemon):
    stopped = start_daemon()
    stopped.process.send_signal(signal.SIGSTOP)
    try:
        done = jmctl_run(
            *PRODUCT, env={**job, "JM_SOCKET": stopped.socket, "JM_BLAS_MIN": "0", "JM_BLAS_LOG": "1"}
        )
    finally:
        stopped.process.send_signal(signal.SIGCONT)
    assert done.returncode == 0 and "forced" in done.stderr


def test_a_program_that_closes_every_descriptor_keeps_its_daemon(job):
    script = f"import os, time; os.closerange(3, 9999); time.sleep(0.5); {PRODUCT[-1]}"
    assert "forced" in run([JMCTL, "run", *PRODUCT[:-1], script], {**job, "JM_BLAS_MIN": "0"}).stderr


def test_a_script_may_redirect_any_descriptor(job):
    script = f"exec {' '.join(f'{n}</dev/null' for n in range(3, 10))}; sleep 0.3; '{JMCTL}' status"
    assert jmctl_run("sh", "-c", script, env=job).returncode == 0


@pytest.mark.parametrize("closed", [(0,), (1, 2), (0, 1, 2)])
def test_closed_streams_stay_closed(job, closed):
    script = " && ".join(f"[ ! -e /proc/$$/fd/{n} ]" for n in closed)
    command = f'"$0" run sh -c "$1" {" ".join(f"{n}>&-" for n in closed)}'
    run(["sh", "-c", command, JMCTL, script], job)


def test_a_folder_that_others_can_enter_is_refused(job):
    folder = Path(jmctl_run("printenv", "JM_SOCKET", env=job).stdout.strip()).parent
    wait_until(lambda: not folder.exists())
    folder.mkdir()
    folder.chmod(0o755)
    done = jmctl_run("true", env=job)
    folder.rmdir()
    assert done.returncode == 1 and "not private" in done.stderr


def test_a_copied_build_runs_from_a_folder_with_a_space(job, tmp_path):
    copy = tmp_path / "my tools"
    for part in ("bin", "lib"):
        shutil.copytree(BUILD / part, copy / part, symlinks=True, ignore=shutil.ignore_patterns("jm-bench"))
    done = run([copy / "bin/jmctl", "run", *PRODUCT], {**job, "JM_BLAS_MIN": "0"})
    assert sum(count for (_, route), count in routes(done.stderr).items() if "forced" in route) == 1

    (copy / "bin/jmd").unlink()
    (copy / "bin/jmd").write_text("#!/bin/sh\necho no devices >&2\n")
    (copy / "bin/jmd").chmod(0o755)
    done = jmctl_run("true", env={**job, "SLURM_JOB_ID": uuid.uuid4().hex}, jmctl=copy / "bin/jmctl")
    assert done.returncode == 3 and "did not start: no devices" in done.stderr


def test_other_preloads_are_kept(daemon):
    done = jmctl_run("printenv", "LD_PRELOAD", env={**daemon.env, "LD_PRELOAD": "libm.so.6"})
    assert done.stdout == f"libm.so.6:{LIBRARY}\n"


@pytest.mark.parametrize(
    "words, status, message",
    [
        (["--", "sh", "-c", "exit 42"], 42, ""),
        (["--", "sh", "-c", "kill -9 $$"], -9, ""),
        (["--", "no-such-program"], 127, "cannot run no-such-program"),
        (["--", "/"], 126, "cannot run /"),
        (["--"], 2, "needs a program"),
        (["--fast", "true"], 2, "takes no options"),
    ],
)
def test_exit_status(daemon, words, status, message):
    done = jmctl_run(*words, env=daemon.env)
    assert done.returncode == status and message in done.stderr
