"""Jobs for wire.Queue, and ways to look at a daemon's processes."""

import grp
import mmap
import os
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from daemons import BUILD, wait_until
from wire import Connection, memfd

SIDE = 32
MATRIX_BYTES = SIDE * SIDE * 4
NOBODY = 65534
SHARED = ("--group", grp.getgrgid(NOBODY).gr_name)
FLAWED = ("--worker-dir", BUILD / "tests/flawed")  # see tests/api/flawed_backend.c

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")


def operand(name, buffer, offset=0, sizes=(SIDE, SIDE), strides=(SIDE, 1)):
    return {
        "name": name,
        "buffer": buffer,
        "offset": offset,
        "type": "F32",
        "sizes": sizes,
        "strides": strides,
    }


def copy(source, target):
    return {"kind": "APPLY", "program": "y = x", "operands": [operand("x", source), operand("y", target)]}


class Product:
    """Three matrices in one host buffer. The values are small integers, so results are exact."""

    def __init__(self, queue, buffer=1):
        self.queue, self.buffer = queue, buffer
        with memfd(3 * MATRIX_BYTES) as file:
            queue.call(file, map_buffer={"id": buffer})
            self.memory = mmap.mmap(file.fileno(), 0)
        self.a, self.b, self.d = np.frombuffer(self.memory, np.float32).reshape(3, SIDE, SIDE)
        self.a[:], self.b[:] = np.random.default_rng(buffer).integers(1, 9, (2, SIDE, SIDE))

    def job(self, **changes):
        plain = {name: operand(name, self.buffer, i * MATRIX_BYTES) for i, name in enumerate("abd")}
        return {"operands": [{**plain[name], **changes.get(name, {})} for name in plain]}

    def long_job(self, k=2**50):
        """Zero strides let any length of sum fit in the buffer."""
        return self.job(a={"sizes": (SIDE, k), "strides": (0, 0)}, b={"sizes": (k, SIDE), "strides": (0, 0)})

    def flawed_job(self, kernel):
        """For the worker that FLAWED chooses."""
        return {**self.job(**dict.fromkeys("abd", {"sizes": (1, 1)})), "kernel": kernel}

    def check(self):
        self.d[:] = np.nan
        self.queue.submit(self.job())
        assert self.queue.outcome() == "OK"
        np.testing.assert_array_equal(self.d, self.a @ self.b)


def new_product(daemon):
    return Product(Connection(daemon.socket).open_queue())


def start_endless(daemon):
    product = new_product(daemon)
    product.queue.submit(product.long_job())
    return product


@contextmanager
def as_nobody(daemon, group=NOBODY):
    daemon.folder.chmod(0o711)
    groups, own_group = os.getgroups(), os.getegid()
    os.setgroups([])
    os.setegid(group)
    os.seteuid(NOBODY)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(own_group)
        os.setgroups(groups)


def connect_as_nobody(daemon):
    with as_nobody(daemon):
        return Connection(daemon.socket)


def process_fact(pid, name, file="status"):
    lines = Path(f"/proc/{pid}/{file}").read_text().splitlines()
    return next(line.split()[1] for line in lines if line.startswith(name + ":"))


def is_gone(pid):
    try:
        return process_fact(pid, "State") == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


class Holdings:
    """What a daemon holds with one idle connection, to tell when it is back there."""

    def __init__(self, daemon):
        self.admin = Connection(daemon.socket)
        self.worker = self.admin.worker_pid()
        self.pids = daemon.process.pid, self.worker
        # The supervisor has other threads only while it closes descriptors.
        wait_until(lambda: not self.admin.status().clients and process_fact(self.pids[0], "Threads") == "1")
        self.at_start = self.now()

    def now(self):
        status = self.admin.status()
        return {
            "descriptors": [len(os.listdir(f"/proc/{pid}/fd")) for pid in self.pids],
            "memfds": [Path(f"/proc/{pid}/maps").read_text().count("/memfd:") for pid in self.pids],
            "ledger": (status.total.jobs_in_flight, status.total.host_memory, status.total.device_memory),
            "clients": len(status.clients),
            "worker": status.devices[0].pid,
        }

    def check_reclaimed(self):
        try:
            wait_until(lambda: self.now() == self.at_start, 20)
        except AssertionError:
            pytest.fail(f"the daemon held {self.at_start}, and now holds {self.now()}")
