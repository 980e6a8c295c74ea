"""GPUs that start slowly or not at all, and GPUs that the daemon leaves to others."""

import ctypes
import fcntl
import json
import os
import subprocess
import threading

import pytest

from daemons import BUILD, JMCTL, JMD, wait_until
from machine import Machine, names
from wire import Connection, Refused, Request


@pytest.fixture
def machine(tmp_path, start_daemon):
    return Machine(tmp_path, start_daemon)


def gpu_starts(machine):
    return [event.split()[0] for event in machine.events() if event.startswith("cuda") and "start" in event]


def test_hello_is_answered_during_the_first_scan(machine):
    machine.hold()
    client = machine.launch()
    client.send(Request(status={}))
    machine.let_go()
    assert [device.state for device in client.answer().status.devices] == ["running"]


@pytest.mark.skipif(bool(os.environ.get("JM_SANITIZE")), reason="a plain Python cannot load this libjm")
def test_a_bounded_connection_waits_out_the_first_scan(machine):
    machine.hold()
    machine.launch()
    libjm, connection = ctypes.CDLL(str(BUILD / "lib/libjm.so")), ctypes.c_void_p()
    assert libjm.jm_connect_bounded(machine.daemon.socket.encode(), 1000, ctypes.byref(connection)) == 0
    release = threading.Timer(2, machine.let_go)
    release.start()
    status = libjm.jm_query(connection, None, ctypes.byref(ctypes.c_void_p()))
    release.join()
    libjm.jm_disconnect(connection)
    assert status == 0


@pytest.mark.skipif(bool(os.environ.get("JM_SANITIZE")), reason="a plain Python cannot load this libjm")
def test_a_gpu_that_no_status_lists_yet_is_not_silence(machine):
    machine.install("cuda", count=1, broken=[0])
    machine.hold("cuda")
    assert names(machine.start("--start-timeout", 12).status().devices) == ["cpu:0"]
    libjm, connection = ctypes.CDLL(str(BUILD / "lib/libjm.so")), ctypes.c_void_p()
    libjm.jm_error.restype = ctypes.c_char_p
    assert libjm.jm_connect_bounded(machine.daemon.socket.encode(), 1000, ctypes.byref(connection)) == 0
    release = threading.Timer(2.5, machine.let_go)
    release.start()
    libjm.jm_queue_open(connection, b"cuda:0", ctypes.byref(ctypes.c_void_p()))
    error = libjm.jm_error()
    release.join()
    libjm.jm_disconnect(connection)
    assert b"the driver is too old" in error


def test_the_list_and_auto_wait_for_a_slow_gpu(machine):
    machine.install("cuda", count=1)
    machine.hold("cuda")
    lister, chooser = machine.start("--start-timeout", 12), machine.connect()
    lister.send(Request(query={}))
    chooser.send(Request(query={"devices": ["auto"]}))
    assert machine.connect().open_queue("cpu:0").device == "cpu:0"
    assert "cuda:0 is still starting" in machine.daemon.log()
    machine.let_go()
    assert names(lister.answer().inventory.devices) == ["cpu:0", "cuda:0"]
    assert names(chooser.answer().inventory.devices) == ["cuda:0"]


@pytest.mark.parametrize(
    "script, cause", [({}, "--start-timeout"), ({"crash": True}, "status 9"), ({"shut": [0]}, "it is busy")]
)
def test_a_gpu_that_does_not_start_is_listed_and_fails_the_self_test(machine, script, cause):
    machine.install("cuda", count=1, **script)
    if not script:
        machine.hold("cuda")
    daemon = ["--devices", "cuda", "--start-timeout", "60" if script else "0.2", "--", JMCTL]
    for _ in "uncached", "cached":
        result = machine.run(*daemon, "selftest")
        assert result.returncode == 1
        assert "cuda:0: FAILED" in result.stdout and cause in result.stdout
    assert machine.run(*daemon, "query").stdout.startswith("cuda:0  cannot be used\n  note: ")


def test_a_cached_failure_is_not_served_for_a_gpu_that_has_recovered(machine):
    machine.install("cuda", count=1, shut=[0])
    assert "busy" in machine.start().query()[1].note
    machine.install("cuda", count=1)
    assert machine.start().query()[1].note == ""


def test_asking_for_an_absent_gpu_gives_the_cause(machine):
    machine.install("cuda", count=0)
    with pytest.raises(Refused, match="no device 'cuda:0': no such device; this daemon has auto, cpu:0"):
        machine.start().open_queue("cuda:0")


@pytest.mark.parametrize("devices", ["cpu,cuda", "GPU-cuda-1"])
def test_a_private_daemon_leaves_exclusive_gpus_to_its_command(machine, devices):
    machine.install("cuda", count=2, exclusive=True)
    take_both = [word for gpu in (0, 1) for word in ("flock", "-n", machine.folder / f"lock-cuda:{gpu}")]
    for _ in "uncached", "cached":
        result = machine.run("--devices", devices, "--", *take_both, JMCTL, "query", "--json")
        assert (result.returncode, result.stderr) == (0, "")
        assert json.loads(result.stdout)["devices"][-1]["rates"]
        assert gpu_starts(machine) == ["cuda:0", "cuda:1"]


def test_on_demand_only_the_gpu_that_gets_a_queue_is_opened(machine):
    machine.install("cuda", count=2)
    machine.start().query()
    client = machine.start("--on-demand")
    assert names(client.query("auto")) == ["cuda:0"]
    assert client.open_queue("cuda:1").device == "cuda:1"
    assert gpu_starts(machine) == ["cuda:0", "cuda:1", "cuda:1"]
    assert [device.state for device in client.status().devices][1:] == ["released", "running"]


def test_an_exclusive_gpu_goes_to_whoever_wants_it_first(machine):
    machine.install("cuda", count=1, exclusive=True)
    watcher, user = machine.start("--on-demand"), machine.connect()
    assert user.open_queue().device == "cuda:0"
    with open(machine.folder / "lock-cuda:0") as lock:
        with pytest.raises(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        user.close()
        wait_until(lambda: watcher.device("cuda:0").pid == 0)
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        assert machine.connect().open_queue().device == "cpu:0"
        assert "busy" in watcher.query("cuda:0")[0].note
    assert machine.connect().open_queue("cuda:0").device == "cuda:0"


def test_a_service_keeps_an_exclusive_gpu(machine):
    machine.install("cuda", count=1, exclusive=True)
    machine.start().query()
    assert subprocess.run(["flock", "-n", machine.folder / "lock-cuda:0", "true"]).returncode == 1


@pytest.mark.parametrize("closed", ["<&-", "2>&-", "<&- >&- 2>&-"])
def test_no_descriptor_of_the_daemon_is_a_standard_one(start_daemon, closed):
    daemon = start_daemon(launcher=["sh", "-c", f'exec "$@" {closed}', "-"])
    client = Connection(daemon.socket)
    client.open_queue().call(allocate_buffer={"id": 1, "size": 4096})

    def standard(pid):
        return [os.readlink(f"/proc/{pid}/fd/{number}") for number in range(3)]

    filled = [number for number, word in enumerate(["<&-", ">&-", "2>&-"]) if word in closed.split()]
    assert {standard(daemon.process.pid)[number] for number in filled} == {"/"}
    source, output, errors = standard(client.worker_pid())
    assert (source, errors) == ("/dev/null", output)


def test_a_command_finds_its_closed_descriptors_closed(tmp_path):
    check = "test ! -e /proc/self/fd/0 -a ! -e /proc/self/fd/1 -a ! -e /proc/self/fd/2"
    command = ["sh", "-c", f'"$0" --devices cpu -- {check} <&- >&- 2>&-', JMD]
    assert subprocess.run(command, env={**os.environ, "XDG_CACHE_HOME": str(tmp_path)}).returncode == 0
