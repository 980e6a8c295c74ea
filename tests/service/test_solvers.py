"""Decompose requests, and the lives of the processes that do them."""

import os
import shutil
import signal
import struct
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest

from daemons import SOLVING_WORKERS, children, wait_until
from wire import Connection, Refused, Request, memfd

pytestmark = pytest.mark.skipif(not SOLVING_WORKERS.exists(), reason="this build has no solver")

GIB = 1 << 30
EIGENVALUES = {"type": "F64", "rows": 2, "columns": 2, "buffer": 1, "values": 32}


class Client:
    def __init__(self, daemon):
        self.connection = Connection(daemon.socket)
        self.queue = self.connection.open_queue()
        self.file = memfd(4096)
        self.queue.call(self.file, map_buffer={"id": 1})

    def send(self, corner=2.0, **changes):
        os.pwrite(self.file.fileno(), struct.pack("6d", corner, 1, 1, 2, 0, 0), 0)
        self.queue.send(Request(decompose={**EIGENVALUES, **changes}), self.file)

    def check_answer(self):
        self.queue.answer()
        assert struct.unpack("2d", os.pread(self.file.fileno(), 16, 32)) == pytest.approx((1, 3))

    def decompose(self, **changes):
        self.send(**changes)
        self.check_answer()

    def solvers(self):
        return children(self.connection.worker_pid())

    def device_memory(self):
        return self.connection.device().usage.device_memory

    def stop_solver(self):
        self.decompose()
        (solver,) = self.solvers()
        os.kill(solver, signal.SIGSTOP)
        return solver


@pytest.fixture
def start(start_daemon):
    return partial(start_daemon, "--worker-dir", SOLVING_WORKERS, "--threads", 1)


def test_bad_requests_are_refused_before_a_solver_starts(start):
    client = Client(start())
    client.queue.call(allocate_buffer={"id": 2, "size": 4096})
    client.queue.call(memfd(4096), map_buffer={"id": 3})
    singular = {"kind": "SINGULAR", "vectors": 2}
    for changes, complaint in [
        ({"type": "F16"}, "f32, f64, c64 or c128"),
        ({"rows": 3}, "must be square"),
        ({**singular, "columns": 3}, "decompose its transpose"),
        ({"rows": 2**32, "columns": 2**32}, "rows"),
        ({"rows": 2**28, "columns": 2**28}, "pass the buffer's end"),
        ({"vectors": 1}, "number of vectors"),
        ({**singular, "columns": 0}, "number of vectors"),
        ({"matrix": 4072}, "matrix would pass"),
        ({"values": 2**64 - 8}, "values would pass"),
        ({**singular, "rows": 23, "vectors": 23}, "vectors would pass"),
        ({**singular, "right": 4090}, "right vectors would pass"),
        ({**singular, "right": 40}, "right vectors overlap the values"),
        ({"vectors": 2, "values": 24}, "values overlap the vectors"),
        ({"buffer": 2}, "takes a host buffer"),
        ({"buffer": 3}, "not that of buffer 3"),
        ({"buffer": 4}, "buffer"),
    ]:
        with pytest.raises(Refused, match=complaint):
            client.decompose(**changes)
    assert not client.solvers()


def test_a_users_processes_share_a_solver_which_is_charged_and_ends_with_the_daemon(start):
    daemon = start()
    first, second = Client(daemon), Client(daemon)
    first.decompose()
    (solver,) = first.solvers()
    first.connection.close()
    second.decompose()
    assert second.solvers() == [solver] and second.device_memory() == GIB
    daemon.stop()
    status = Path(f"/proc/{solver}/status")
    wait_until(lambda: not status.exists() or "zombie" in status.read_text())


def test_a_failure_ends_only_its_own_request(start):
    client = Client(start())
    solver = client.stop_solver()
    client.send()
    client.connection.open_queue().call(ping={})
    os.kill(solver, signal.SIGKILL)
    with pytest.raises(Refused, match="DEVICE_LOST: the solver died"):
        client.check_answer()
    client.decompose()
    assert client.connection.device().restarts == 0


def test_a_solver_that_hangs_is_killed(start):
    client = Client(start("--hang-timeout", 1))
    client.stop_solver()
    with pytest.raises(Refused, match="the solver hung"):
        client.decompose()
    assert not client.solvers()


def test_requests_wait_for_a_users_two_solvers_and_end_with_their_connections(start):
    daemon = start()
    clients = [Client(daemon) for _ in range(4)]
    watcher = Client(daemon)
    first = watcher.stop_solver()
    clients[0].send()
    watcher.queue.call(ping={})
    watcher.decompose()
    (second,) = set(watcher.solvers()) - {first}
    os.kill(second, signal.SIGSTOP)
    for client in clients[1:]:
        client.send()
        watcher.queue.call(ping={})
    assert set(watcher.solvers()) == {first, second}
    for leaving in (clients[2], clients[0]):
        leaving.connection.close()
        assert leaving.queue.wait_for_hang_up() == []
    clients[3].check_answer()
    assert first not in watcher.solvers()
    os.kill(second, signal.SIGCONT)
    clients[1].check_answer()
    assert watcher.device_memory() == 2 * GIB


@pytest.mark.parametrize(("limit", "solvers"), [(GIB - 1, 0), (GIB + 100, 1)])
def test_a_solver_and_its_workspace_count_against_the_users_memory(start, limit, solvers):
    client = Client(start("--max-device-memory", limit))
    with pytest.raises(Refused, match="LIMIT: .*max-device-memory"):
        client.decompose()
    assert client.device_memory() == solvers * GIB and len(client.solvers()) == solvers


def test_a_solver_and_its_workspaces_count_against_the_machines_memory(start):
    client = Client(start(sparse=False))
    ids = iter(range(10, 100))

    def allocate(size):
        client.queue.call(allocate_buffer={"id": (number := next(ids)), "size": size})
        return number

    def fill_budget():
        for bits in range(44, 11, -1):
            with suppress(Refused):
                allocate(1 << bits)

    def check_refused(**changes):
        with pytest.raises(Refused, match="LIMIT: the memory budget"):
            client.decompose(**changes)

    rooms = [allocate(size) for size in (GIB, GIB >> 12, GIB >> 9)]
    fill_budget()
    check_refused()
    assert not client.solvers()
    for room in rooms[:2]:
        client.queue.call(free_buffer={"id": room})
    client.decompose()
    check_refused(kind="SINGULAR")  # for which the mock wants 1 MiB of the host's
    client.queue.call(free_buffer={"id": rooms[2]})
    for _ in range(3):
        client.send(kind="SINGULAR")
        client.queue.answer()
    with pytest.raises(Refused, match="the memory budget"):
        allocate(GIB)
    (solver,) = client.solvers()
    assert Path(f"/proc/{solver}/oom_score_adj").read_text() == "1000\n"
    held = client.device_memory()
    os.kill(solver, signal.SIGKILL)
    wait_until(lambda: client.device_memory() < held)
    allocate(GIB)


def test_a_solver_outlives_a_request_that_it_cannot_do(start):
    client = Client(start())
    client.decompose()
    solvers, side = client.solvers(), 40000
    with pytest.raises(Refused, match="INVALID: the decomposition did not converge"):
        client.decompose(corner=float("nan"))
    with memfd(4 * side * side) as sparse:
        client.queue.call(sparse, map_buffer={"id": 2})
        for kind, complaint in [("SINGULAR", "at most"), ("EIGEN_LOWER", "too large for cuSOLVER")]:
            with pytest.raises(Refused, match=f"LIMIT: .*{complaint}"):
                client.queue.call(
                    sparse,
                    decompose={"kind": kind, "type": "F32", "rows": side, "columns": side, "buffer": 2},
                )
    client.decompose()
    assert client.solvers() == solvers and client.device_memory() == GIB


def test_no_solver_runs_under_mps(start, monkeypatch):
    monkeypatch.setenv("MOCK_MPS", "1")
    with pytest.raises(Refused, match="UNSUPPORTED: .*MPS"):
        Client(start()).decompose()


def test_a_missing_solver_or_library_is_named(start_daemon, tmp_path):
    shutil.copy(SOLVING_WORKERS / "jm-worker-cpu", tmp_path)
    client = Client(start_daemon("--worker-dir", tmp_path))
    with pytest.raises(Refused, match="UNSUPPORTED: .*jm-solver-cpu is not installed"):
        client.decompose()
    (tmp_path / "jm-solver-cpu").write_text("#!/bin/sh\nexit 127\n")
    (tmp_path / "jm-solver-cpu").chmod(0o755)
    with pytest.raises(Refused, match="UNSUPPORTED: .*cannot be loaded"):
        client.decompose()
