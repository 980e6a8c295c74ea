"""Finding, choosing, caching, restarting and releasing devices, with imaginary GPUs."""

import os
import shutil
import signal
import socket
import subprocess
import time

import pytest

from daemons import wait_until
from machine import Machine, names
from wire import Connection, Refused, Request


@pytest.fixture
def machine(tmp_path, start_daemon):
    return Machine(tmp_path, start_daemon)


def test_every_device_is_found_and_every_worker_told(machine):
    machine.install("cuda", count=2)
    client = machine.start()
    assert names(client.query()) == ["cpu:0", "cuda:0", "cuda:1"]
    assert names(client.query("GPU-cuda-1", "cpu:0")) == ["cuda:1", "cpu:0"]
    wait_until(lambda: "cpu:0 knows cpu:0,cuda:0,cuda:1" in machine.events())
    with pytest.raises(Refused, match="NOT_FOUND.*'cuda:2'.*cpu:0, cuda:0, cuda:1"):
        client.open_queue("cuda:2")


def test_auto_takes_the_fastest_kind_then_the_least_busy_and_stays(machine):
    machine.install("cuda", count=2)
    first, second = machine.start(), machine.connect()
    assert names(first.query("auto")) == ["cuda:0"]
    assert second.open_queue().device == "cuda:1"
    second.close()
    assert [first.open_queue().device for _ in range(2)] == ["cuda:0", "cuda:0"]


@pytest.mark.parametrize("difference", [{"model": "integrated"}, {"memory": 2**33}])
def test_auto_balances_only_among_like_devices(machine, difference):
    each = {"cuda:0": {"speed": 9e14, **difference}, "cuda:1": {"speed": 8e14}}
    machine.install("cuda", count=3, each=each)
    clients = [machine.start(), machine.connect(), machine.connect()]
    assert [client.query("auto")[0].name for client in clients] == ["cuda:1", "cuda:2", "cuda:1"]


def test_auto_takes_a_cpu_that_is_faster_than_the_gpu(machine):
    machine.install("cuda", count=1, speed=1e8)
    assert names(machine.start().query("auto")) == ["cpu:0"]


def test_a_broken_device_is_listed_but_not_used(machine):
    machine.install("cuda", count=1, broken=[0])
    client = machine.start()
    assert client.query("cuda:0")[0].note == "the driver is too old"
    assert client.device("cuda:0").state == "failed"
    assert client.open_queue().device == "cpu:0"
    with pytest.raises(Refused, match="cuda:0 cannot be used: the driver is too old"):
        client.open_queue("cuda:0")


@pytest.mark.parametrize("choice", ["cuda:1", "GPU-cuda-1"])
def test_devices_are_chosen_by_name_or_uuid(machine, choice):
    machine.install("cuda", count=2)
    client = machine.start(devices=choice)
    assert names(client.query()) == ["cuda:1"]
    with pytest.raises(Refused, match="NOT_FOUND"):
        client.open_queue("cuda:0")
    if choice == "cuda:1":
        assert "cuda:0 start" not in machine.events()


def test_a_choice_of_nothing_is_an_error(machine):
    result = machine.run("--devices", "cdua", "--", "echo", "ran")
    assert (result.returncode, result.stdout) == (2, "")
    assert "'cdua'" in result.stderr


def test_absent_kinds_are_quiet(machine):
    machine.install("cuda", count=0)
    (machine.folder / "main.c").write_text("int main(void) { return 0; }")
    for arguments in ("-shared -o libgone.so", "-o jm-worker-ze -Wl,--no-as-needed -L. -lgone"):
        subprocess.run(["cc", "main.c", *arguments.split()], cwd=machine.folder, check=True)
    result = machine.run("--", "echo", "ran")
    assert (result.returncode, result.stdout, result.stderr) == (0, "ran\n", "")
    assert names(machine.start(devices="cpu,cuda,ze").query()) == ["cpu:0"]
    assert "libgone.so" in machine.daemon.log()


def test_the_cache_answers_while_workers_start_and_an_open_waits(machine):
    machine.install("cuda", count=1)
    machine.start()
    machine.hold()
    client = machine.start()
    assert names(client.query()) == ["cpu:0", "cuda:0"]
    assert client.device("cuda:0").state == "starting"
    waiter = machine.connect()
    ours, theirs = socket.socketpair()
    with ours, theirs:
        waiter.send(Request(open_queue={}), theirs)
        wait_until(lambda: [list(other.devices) for other in client.status().clients] == [["cuda:0"]])
        machine.let_go()
        assert waiter.answer().queue_opened.device == "cuda:0"


@pytest.mark.parametrize("change", ["flipped", "truncated", "visible devices", "worker"])
def test_a_damaged_or_stale_cache_is_rebuilt(machine, change):
    machine.install("cpu", count=1, model="before")
    machine.start(devices="cpu")
    saved = machine.cache.read_bytes()
    machine.install("cpu", count=1, model="after")
    env = {"CUDA_VISIBLE_DEVICES": "5"} if change == "visible devices" else {}
    if change == "flipped":
        machine.cache.write_bytes(saved.replace(b"before", b"bEfore"))
    if change == "truncated":
        machine.cache.write_bytes(saved[: len(saved) // 2])
    if change == "worker":
        os.utime(machine.folder / "jm-worker-cpu", (1, 1))
    assert machine.start(devices="cpu", **env).query()[0].model == "after"
    assert b"after" in machine.cache.read_bytes()


def test_auto_recovers_from_a_cached_device_that_has_gone(machine):
    machine.install("cuda", count=1)
    machine.start()
    machine.install("cuda", count=0)
    client = machine.start()
    assert client.open_queue().device == "cpu:0"
    assert names(client.query()) == ["cpu:0"]


def test_rescan_finds_changes_and_spares_devices_in_use(machine):
    machine.install("cuda", count=1)
    admin = machine.start()
    queue = machine.connect().open_queue("cuda:0")
    busy = admin.worker_pid("cuda:0")
    machine.install("cuda", count=2)
    machine.install("cpu", count=1, model="after")
    found = admin.call(rescan={}).inventory.devices
    assert names(found) == ["cpu:0", "cuda:0", "cuda:1"]
    assert found[0].model == "after"
    assert admin.worker_pid(queue.device) == busy
    assert b"cuda:1" in machine.cache.read_bytes()

    machine.install("cuda", count=1)
    assert names(admin.call(rescan={}).inventory.devices) == ["cpu:0", "cuda:0"]


def test_a_worker_that_keeps_dying_is_tried_ever_more_slowly(machine):
    machine.install("cuda", count=1)
    client = machine.start()
    other = client.worker_pid("cpu:0")
    machine.install("cuda", count=1, crash=True)
    os.kill(client.worker_pid("cuda:0"), signal.SIGKILL)
    with pytest.raises(Refused, match="DEVICE_LOST.*keeps failing.*status 9"):
        client.open_queue("cuda:0")
    delays = [float(line.split()[-2]) for line in machine.daemon.log().splitlines() if "next starts" in line]
    assert delays == [0, 0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2]
    assert client.open_queue().device == "cpu:0"
    assert client.worker_pid("cpu:0") == other

    machine.install("cuda", count=1)
    wait_until(lambda: client.device("cuda:0").state == "running")
    assert client.open_queue("cuda:0").device == "cuda:0"


def test_a_restart_after_an_upgrade_runs_the_old_worker(start_daemon, build, tmp_path):
    program = tmp_path / "jm-worker-cpu"
    shutil.copy(build / "lib/jm/jm-worker-cpu", program)
    client = Connection(start_daemon("--worker-dir", tmp_path).socket)
    worker = client.worker_pid()
    program.unlink()
    shutil.copy("/bin/false", program)
    os.kill(worker, signal.SIGKILL)
    assert client.open_queue().device == "cpu:0"
    assert client.device().restarts == 1


def test_an_idle_gpu_is_released_and_comes_back(machine):
    machine.install("cuda", count=1)
    client = machine.start("--release-idle", 0.1)
    wait_until(lambda: client.device("cuda:0").pid == 0)
    assert [device.state for device in client.status().devices] == ["running", "released"]
    assert names(client.query()) == ["cpu:0", "cuda:0"]
    user = machine.connect()
    assert user.open_queue().device == "cuda:0"
    time.sleep(0.3)
    assert (client.device("cuda:0").state, client.device("cuda:0").restarts) == ("running", 0)
    user.close()
    wait_until(lambda: client.device("cuda:0").state == "released")
