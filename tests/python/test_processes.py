"""Threads, pools, signals, and a daemon that is absent or restarted."""

import json
import socket
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from daemons import JMCTL

POOL = """
import multiprocessing, sys
import jm, numpy as np

def fill(row, factor, table):
    jm.matmul(np.full(8, row, float), factor, out=table[row])

def misspell():
    jm.apply("y = z", x=np.ones(2))

if __name__ == "__main__":
    factor, table = jm.array(np.ones((8, 3)), device="auto"), jm.zeros((6, 3))
    with multiprocessing.get_context(sys.argv[1]).Pool(2) as pool:
        pool.starmap(fill, [(row, factor, table) for row in range(6)])
        try:
            pool.apply(misspell)
        except jm.Error as error:
            print(error.code, "'z'" in str(error))
    print(*np.asarray(table @ np.ones(3)))
"""


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_pool_shares_arrays_by_reference_and_returns_errors(python, tmp_path, method):
    (tmp_path / "pool.py").write_text(POOL)
    assert python(tmp_path / "pool.py", method) == "invalid True\n0.0 24.0 48.0 72.0 96.0 120.0\n"


RETIRING = """
import multiprocessing, sys
import jm, numpy as np

def scale(factor, x):
    return jm.apply("y = s*x", s=factor, x=x)

if __name__ == "__main__":
    x = jm.array([2.0], device="auto")
    with multiprocessing.get_context(sys.argv[1]).Pool(2, maxtasksperchild=1) as pool:
        results = pool.starmap_async(scale, [(factor, x) for factor in range(6)], 1).get(60)
    print(*np.concatenate(results))
"""


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_worker_may_return_an_array_and_retire(python, tmp_path, method):
    (tmp_path / "pool.py").write_text(RETIRING)
    assert python(tmp_path / "pool.py", method) == "0.0 2.0 4.0 6.0 8.0 10.0\n"


def test_a_child_of_fork_can_use_a_device_array_only_if_it_was_shared(python):
    script = """
import os, jm
private, shared = (jm.array([1., 2.], device="auto") for _ in range(2))
shared.share()
if os.fork() == 0:
    print(jm.array(shared @ shared).__array__())
    try:
        private @ private
    except jm.Error as error:
        print("share()" in str(error))
else:
    assert os.wait()[1] == 0
    print(jm.array(private @ shared).__array__())
"""
    assert python("-c", script).split() == ["5.0", "True", "5.0"]


def test_threads_get_their_own_results(jm):
    def is_right(n):
        return (jm.matmul(np.full((n, n), 1.0 * n), np.ones((n, n))) == n * n).all()

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(is_right, range(1, 200)))


def test_other_threads_run_during_a_job_and_an_interrupt_cancels_it(python):
    """The job is endless, so the interrupt comes only if the GIL is let go."""
    script = f"""
import json, os, signal, subprocess, threading
import jm, numpy as np

def in_flight():
    return json.loads(subprocess.check_output(["{JMCTL}", "status", "--json"]))["jobs"]["in_flight"]

def interrupt():
    while not in_flight():
        pass
    os.kill(os.getpid(), signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
a = np.broadcast_to(1.0, (32, 2**45))
threading.Thread(target=interrupt, daemon=True).start()
try:
    jm.matmul(a, a.T)
except KeyboardInterrupt:
    print(jm.matmul([2], [3]), in_flight())
"""
    assert python("-c", script) == "6 0\n"


def test_without_a_daemon_the_error_says_where_it_looked(python, tmp_path):
    script = "import jm\ntry: jm.devices()\nexcept jm.Error as error: print(error.code, error)"
    output = python("-c", script, JM_SOCKET=str(tmp_path / "none"))
    assert output.startswith("no_daemon") and str(tmp_path / "none") in output


def field(number, value):
    """One short protobuf field. A library would refuse enum values that jm.proto lacks."""
    if isinstance(value, int):
        return bytes([number << 3, value])
    return bytes([number << 3 | 2, len(value)]) + value


def answer_once(listener, reply):
    connection, _ = listener.accept()
    with connection, connection.makefile("rb") as requests:
        for body in (field(2, field(1, 1)), reply):
            requests.read(*struct.unpack("<I", requests.read(4)))
            connection.sendall(struct.pack("<I", len(body)) + body)


def test_a_later_daemon_may_have_new_types_precisions_and_codes(python, tmp_path_factory):
    rows = [(2, 2, 2, 2, 1), (99, 99, 2, 2, 0), (2, 2, 2, 99, 0), (2, 2, 2, 2, 99)]
    combinations = [field(9, b"".join(field(*item) for item in enumerate(row, 1))) for row in rows]
    kernels = [field(10, field(1, name) + field(2, a)) for name, a in ((b"new", 99), (b"old", 2))]
    inventory = field(3, field(1, b"".join(combinations + kernels)))
    path = str(tmp_path_factory.mktemp("later") / "s")
    with socket.socket(socket.AF_UNIX) as listener, ThreadPoolExecutor(1) as pool:
        listener.settimeout(30)
        listener.bind(path)
        listener.listen()
        for reply in (inventory, inventory, field(1, field(1, 99) + field(2, b"novel"))):
            pool.submit(answer_once, listener, reply)
        query = subprocess.check_output([JMCTL, "query", "--json"], env={"JM_SOCKET": path})
        assert [kernel["name"] for kernel in json.loads(query)["devices"][0]["kernels"]] == ["old"]
        script = """
import jm
try:
    print(*((row.a, row.precision) for row in jm.devices()[0].combinations))
except jm.Error as error:
    print(error.code, error)
"""
        assert python("-c", script, JM_SOCKET=path) == "('f32', 'tf32')\n"
        assert python("-c", script, JM_SOCKET=path) == "unknown novel\n"


def test_after_a_lost_worker_only_device_arrays_are_gone(python, start_daemon):
    daemon = start_daemon()
    script = f"""
import json, os, subprocess, jm
on_host, on_device = jm.array([3.]), jm.array([3.], device="auto")
(device,) = json.loads(subprocess.check_output(["{JMCTL}", "status", "--json"]))["devices"]
assert device["pid"] > 0
os.kill(device["pid"], 9)
for x in (on_host, on_host, on_device, on_host):
    try:
        print(x @ x)
    except jm.Error as error:
        print(error.code)
"""
    assert python("-c", script, JM_SOCKET=daemon.socket).split() == [
        "device_lost",
        "9.0",
        "device_lost",
        "9.0",
    ]


def test_after_the_daemon_is_restarted_one_call_fails(python, start_daemon):
    first, second = start_daemon(), start_daemon()
    script = f"""
import os, select, jm
x = jm.array([3.])
print(x @ x)
ended = os.pidfd_open({first.process.pid})
os.kill({first.process.pid}, 15)
select.select([ended], [], [])
os.environ["JM_SOCKET"] = "{second.socket}"
for _ in range(2):
    try:
        print(x @ x)
    except jm.Error as error:
        print(error.code)
"""
    assert python("-c", script, JM_SOCKET=first.socket).split() == ["9.0", "device_lost", "9.0"]


def test_sharing_an_array_neither_freezes_nor_exposes_its_neighbours(python):
    script = """
import os, resource, jm, numpy as np
from multiprocessing.reduction import ForkingPickler
resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
for device in ("host", "auto"):
    arrays = [jm.full(3, 77, "u1", device) for _ in range(40)]
    sent, view = arrays[30], arrays[30][1:]
    sent[...] = 1
    earlier = np.asarray(sent)
    received = ForkingPickler.loads(ForkingPickler.dumps(sent))
    arrays[29] += 1
    arrays[31] += 1
    if device == "host":
        received += 1
        print(set(os.pread(received._block.owner.share(), 1 << 20, 0)), earlier.tolist())
    else:
        print(sent._block.own_buffer is not None, received._block.size)
    print(view.tolist(), received.tolist(), arrays[29].tolist(), arrays[31].tolist())
"""
    assert python("-c", script).splitlines() == [
        "{0, 2} [2, 2, 2]",
        "[2, 2] [2, 2, 2] [78, 78, 78] [78, 78, 78]",
        "True 3",
        "[1, 1] [1, 1, 1] [78, 78, 78] [78, 78, 78]",
    ]


def test_neither_side_of_a_fork_frees_or_reuses_the_others_host_arrays(python):
    script = """
import os, resource, jm
resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
arrays = [jm.full(1, i) for i in range(40)]
reader, writer = os.pipe()
if os.fork() == 0:
    os.read(reader, 1)
    fresh = jm.full(1, -1)
    print(arrays[37].item(), flush=True)
    del arrays[38]
    try:
        arrays[-1].item()
    except jm.Error as error:
        print("share()" in str(error), flush=True)
    os._exit(0)
arrays[39].share()
del arrays[37]
fresh = jm.full(1, 5)
os.write(writer, b"!")
os.wait()
print(arrays[37].item(), arrays[38].item(), fresh.item())
"""
    assert python("-c", script).split() == ["37", "True", "38", "39", "5"]


def test_joblib_sends_arrays_by_reference(python):
    script = """
import jm, joblib
def add(total, x):
    total += x
    return x._block.size == 16  # a copy would have one element
total, x = jm.zeros(2), jm.ones(2, device="auto")
print(*joblib.Parallel(2)(joblib.delayed(add)(total[i : i + 1], x[:1]) for i in range(2)), total)
"""
    assert python("-c", script) == "True True [1. 1.]\n"


def test_received_device_arrays_hold_no_descriptors_and_can_be_sent_on(python):
    script = """
import os, jm
from multiprocessing.reduction import ForkingPickler
def sent(x):
    return ForkingPickler.loads(ForkingPickler.dumps(x))
received = [sent(jm.full(1, i, device="auto")) for i in range(50)]
print(len(os.listdir("/proc/self/fd")) < 25, sent(received[7]).item(), sent(sent(jm.constant([8]))).item())
"""
    assert python("-c", script) == "True 7 8\n"
