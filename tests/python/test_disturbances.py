"""Programs that close descriptors, and Ctrl-C while the daemon is stopped."""

import json
import os
import signal

import pytest


def test_arrays_keep_off_closed_standard_descriptors(python):
    script = """
import contextlib, os, pickle, threading
from multiprocessing.reduction import ForkingPickler
import jm, numpy as np

def log():
    while True:
        for number in range(3):
            with contextlib.suppress(OSError):
                os.write(number, b"noise")

report = os.fdopen(os.dup(1), "w")
os.closerange(0, 3)
sent = [ForkingPickler.dumps(jm.array([2.], device=device)) for device in ("host", "auto")]
is_open = [os.path.lexists(f"/proc/self/fd/{number}") for number in range(3)]
received = [pickle.loads(message) for message in sent]
threading.Thread(target=log, daemon=True).start()
fresh = [jm.zeros(1) for _ in range(10)]
print(any(is_open), *(np.asarray(x @ x) for x in received), np.concatenate(fresh).any(), file=report)
report.flush()
os._exit(0)
"""
    assert python("-c", script) == "False 4.0 4.0 False\n"


def test_memory_that_was_standard_for_a_moment_is_not_used(python):
    script = """
import os, jm, numpy as np

def at_the_worst_moment(*arguments):
    os.memfd_create = memfd_create
    os.close(0)
    number = memfd_create(*arguments)
    print(os.write(0, b"noise"))
    return number

memfd_create, os.memfd_create = os.memfd_create, at_the_worst_moment
print(np.asarray(jm.zeros(1)), os.path.lexists("/proc/self/fd/0"))
"""
    assert python("-c", script) == "5\n[0.] False\n"


def test_closed_descriptors_are_left_to_the_program(python, tmp_path):
    script = f"""
import gc, os, jm, numpy as np
on_host, shared = jm.array([3.]), jm.array([3.], device="auto").share()
print(on_host @ on_host)
os.closerange(3, 64)
files = [os.open("{tmp_path}/file", os.O_RDWR | os.O_CREAT) for _ in range(3, 64)]
for x in (on_host, on_host, shared):
    try:
        print(x @ x)
    except jm.Error as error:
        print(error.code)
print(np.asarray(jm.apply("x += 1", x=on_host)))
del on_host, shared, x
gc.collect()
print({{os.fstat(file).st_size for file in files}})
"""
    assert python("-c", script).split() == ["9.0", "device_lost", "9.0", "invalid", "[4.]", "{0}"]


STOPPED = """
import os, signal, sys, time
import jm, numpy as np

def interrupted(call):
    for pid in sys.argv[1:]:
        os.kill(int(pid), signal.SIGSTOP)
        while open(f"/proc/{pid}/stat").read().rpartition(")")[2].split()[0] != "T":
            time.sleep(0.001)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.6)
    try:
        call()
    except KeyboardInterrupt:
        print("interrupted")

def resume():
    for pid in sys.argv[1:]:
        os.kill(int(pid), signal.SIGCONT)

def code_of(call):
    try:
        call()
    except jm.Error as error:
        return error.code
"""


@pytest.fixture
def with_stoppable_daemon(python, start_daemon):
    daemon = start_daemon()
    python("-c", "import jm; jm.matmul([1], [1])", JM_SOCKET=daemon.socket)
    (device,) = json.loads(daemon.jmctl("status", "--json").stdout)["devices"]
    pids = (daemon.process.pid, device["pid"])
    assert min(pids) > 0
    yield lambda script: python("-c", STOPPED + script, *pids, JM_SOCKET=daemon.socket).split()
    for pid in pids:
        os.kill(pid, signal.SIGCONT)


def test_every_kind_of_call_can_be_interrupted_and_nothing_is_lost(with_stoppable_daemon):
    script = """
interrupted(jm.devices)
resume()
x = jm.array([3.], device="auto")
for call in (jm.devices, lambda: jm.zeros(10**6, device="auto"), x.share, lambda: float(x + 1)):
    interrupted(call)
    resume()
    assert np.asarray(x @ x) == 9
interrupted(lambda: np.asarray(x))
"""
    assert with_stoppable_daemon(script) == ["interrupted"] * 6


@pytest.mark.parametrize("program", ["y = 1", "y = 2"], ids=["repeated", "new"])
def test_an_interrupted_output_is_unusable_until_its_job_ends(with_stoppable_daemon, program):
    script = f"""
table = jm.zeros((2, 64))
jm.apply("y = 1", y=table[0])
interrupted(lambda: jm.apply("{program}", y=table[1]))
print(*map(code_of, [lambda: np.asarray(table), lambda: table.__setitem__(1, 0), lambda: table @ table.T]))
print(np.asarray(table[0])[0])
resume()
while code_of(lambda: np.asarray(table)):
    pass
print(np.asarray(jm.apply("y = 7", y=table))[1, 0])
"""
    assert with_stoppable_daemon(script) == ["interrupted", *["pending"] * 3, "1.0", "7.0"]


def test_a_child_of_fork_sees_an_interrupted_job_end(with_stoppable_daemon):
    script = """
import warnings
warnings.simplefilter("ignore", DeprecationWarning)  # of a fork with threads
y = jm.zeros(64)
jm.apply("y = 1", y=y)
interrupted(lambda: jm.apply("y = 1", y=y))
sys.stdout.flush()
if os.fork() == 0:
    print(code_of(lambda: np.asarray(y)))
    resume()
    print(any(not code_of(lambda: np.asarray(y)) for _ in range(60)), flush=True)
    os._exit(0)
os.wait()
"""
    assert with_stoppable_daemon(script) == ["interrupted", "pending", "True"]
