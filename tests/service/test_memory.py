"""What a daemon with no flags lets clients take of the machine's memory. No test touches what it is given."""

import mmap
import os
import signal
import struct
from pathlib import Path

import numpy as np
import pytest

from daemons import BUILD, wait_until
from wire import Connection, Refused, Request, memfd
from work import SHARED, Product, connect_as_nobody, needs_root, operand, process_fact


def take_all(queue, kinds, memory):
    """Takes buffers of the kinds in turn. Returns their bytes and the refusal."""
    size = memory // 128
    for count in range(256):
        try:
            if kinds[count % len(kinds)] == "device":
                queue.call(allocate_buffer={"id": 100 + count, "size": size})
            else:
                with memfd(size) as sparse:
                    queue.call(sparse, map_buffer={"id": 100 + count})
        except Refused as refusal:
            return count * size, str(refusal)
    pytest.fail("twice the machine's memory was granted")


@pytest.mark.parametrize("kinds", [["device"], ["host"], ["host", "device"]], ids="+".join)
def test_buffers_share_one_budget_below_the_machines_memory(start_daemon, kinds):
    client = Connection(start_daemon(sparse=False).socket)
    memory, product = client.query("cpu:0")[0].memory, Product(client.open_queue())
    taken, refusal = take_all(product.queue, kinds, memory)
    assert 0.68 * memory < taken <= 0.7 * memory
    assert refusal.startswith("LIMIT") and "the machine's memory" in refusal
    assert f"budget for all users is {memory * 0.7 / 2**30:.1f} GiB" in refusal or not 2**31 < memory < 2**40
    assert kinds != ["host"] or "--max-host-memory" in refusal
    product.check()
    product.queue.call(free_buffer={"id": 100})
    product.queue.call(allocate_buffer={"id": 100, "size": memory // 128})


@needs_root
def test_a_shared_daemon_keeps_part_of_the_budget_from_any_one_user(start_daemon):
    daemon = start_daemon(*SHARED, sparse=False)
    first, second = Connection(daemon.socket).open_queue(), connect_as_nobody(daemon).open_queue()
    memory = first.connection.query("cpu:0")[0].memory
    greedy, refusal = take_all(first, ["host", "device"], memory)
    assert 0.5 * memory < greedy <= 0.525 * memory and "for a user" in refusal
    rest, refusal = take_all(second, ["device", "host"], memory)
    assert 0.68 * memory < greedy + rest <= 0.7 * memory and "for all users" in refusal


def test_all_devices_share_the_budget(start_daemon, tmp_path):
    for kind in "cpu", "cuda":
        (tmp_path / f"jm-worker-{kind}").symlink_to(BUILD / "lib/jm/jm-worker-cpu")
    client = Connection(start_daemon("--worker-dir", tmp_path, "--devices", "cpu,cuda", sparse=False).socket)
    first, second = client.open_queue("cpu:0"), client.open_queue("cuda:0")
    memory = client.query("cpu:0")[0].memory
    with memfd(memory // 2) as both:
        first.call(both, map_buffer={"id": 1})
        second.call(both, map_buffer={"id": 1})
    taken, _ = take_all(second, ["host", "device"], memory)
    assert 0.18 * memory < taken <= 0.2 * memory
    assert take_all(first, ["host"], memory)[0] == 0
    first.call(free_buffer={"id": 1})
    assert take_all(first, ["host"], memory)[0] == 0
    second.call(free_buffer={"id": 1})
    assert take_all(first, ["host"], memory)[0] > 0.48 * memory


def test_a_file_counts_once_and_until_it_is_closed(start_daemon):
    """Pages that a worker touched first stay charged to its cgroup for as long as their file exists."""
    client = Connection(start_daemon(sparse=False).socket)
    queue, half = client.open_queue(), client.query("cpu:0")[0].memory // 2

    def assert_is_full():
        with pytest.raises(Refused, match="the machine's memory"):
            queue.call(allocate_buffer={"id": 3, "size": half})

    with memfd(4096) as kept:
        queue.call(kept, map_buffer={"id": 1})
        kept.truncate(half)
        for again in 2, 4:
            queue.call(kept, map_buffer={"id": again})
        assert_is_full()
        for each in 1, 2, 4:
            queue.call(free_buffer={"id": each})
        assert_is_full()
        queue = replace_worker(client)
        assert_is_full()
    queue.call(allocate_buffer={"id": 3, "size": half})
    replace_worker(client).call(allocate_buffer={"id": 3, "size": half})


def replace_worker(client):
    worker = client.worker_pid()
    os.kill(worker, signal.SIGKILL)
    wait_until(lambda: client.device().pid not in (0, worker))
    return client.open_queue()


def test_a_ring_counts_until_it_is_closed(start_daemon):
    client = Connection(start_daemon(sparse=False).socket)
    queue, memory = client.open_queue(), client.query("cpu:0")[0].memory
    rest = {"id": 1, "size": memory // 10 * 7 - Ring.BYTES}
    with memfd(Ring.BYTES) as kept:
        queue.call(kept, attach_ring={})
        queue = replace_worker(client)
        with pytest.raises(Refused, match="the machine's memory"):
            queue.call(allocate_buffer=rest)
    queue.call(allocate_buffer=rest)


def test_more_files_may_be_closed_at_once_than_inotify_has_events(start_daemon):
    count = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text()) + 10
    if count > 20000:
        pytest.skip("this system queues too many events")
    client = Connection(start_daemon("--max-buffers", count, sparse=False).socket)
    queue, whole = client.open_queue(), client.query("cpu:0")[0].memory // 10 * 7 - 8192
    for number in range(1, count):
        with memfd(1) as file:
            queue.call(file, map_buffer={"id": number})
    with memfd(1) as kept:
        queue.call(kept, map_buffer={"id": count})
        queue = replace_worker(client)
        with pytest.raises(Refused, match="they have 8.0 KiB"):
            queue.call(allocate_buffer={"id": 1, "size": whole})
    queue.call(allocate_buffer={"id": 1, "size": whole})


@needs_root
def test_a_shared_daemon_refuses_a_file_that_it_cannot_watch(start_daemon):
    unprivileged = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"]
    queue = Connection(start_daemon(*SHARED, launcher=unprivileged).socket).open_queue()
    with memfd(4096) as file, pytest.raises(Refused, match="inotify"):
        os.fchmod(file.fileno(), 0)
        queue.call(file, map_buffer={"id": 1})
    Product(queue).check()


class Ring:
    """The parts of proto/ring.h that repeat a plan with two operands."""

    BYTES, ENTRIES, ENTRY_BYTES, COMPLETIONS = 49280, 128, 448, 28800

    def __init__(self, queue):
        self.queue, self.ticket = queue, 0
        with memfd(self.BYTES) as file:
            queue.call(file, attach_ring={})
            self.memory = mmap.mmap(file.fileno(), 0)

    def keep(self, job, plan):
        self.await_ticket(self.ticket - 32)
        accepted = self.queue.call(submit={"job": job, "plan": plan}).accepted
        self.ticket = accepted.ticket
        return accepted.kept

    def publish(self, plan, *places):
        self.ticket += 1
        entry = self.ENTRIES + self.ticket % 64 * self.ENTRY_BYTES
        words = [0, plan, *(buffer << 48 | offset for buffer, offset in places)]
        struct.pack_into("<4Q", self.memory, entry + 8, *words)
        struct.pack_into("<Q", self.memory, entry, self.ticket)

    def repeat(self, plan, *places):
        self.publish(plan, *places)
        self.queue.send(Request(wake={}))
        self.await_ticket(self.ticket)
        return self.completion(self.ticket)[1]

    def completion(self, ticket):
        return struct.unpack_from("<Q24xI", self.memory, self.COMPLETIONS + ticket % 64 * 64)

    def await_ticket(self, ticket):
        wait_until(lambda: self.completion(ticket)[0] >= ticket)


def scaling(factor, terms, source=1):
    """y = x * factor, as a plan whose size grows with `terms`."""
    operands = [operand("x", source, 0, (1, 1)), operand("y", 1, 64, (1, 1))]
    return {"kind": "APPLY", "program": f"y = x*{factor}" + "+x-x" * terms, "operands": operands}


def test_idle_plans_make_way_and_come_back(start_daemon):
    daemon = start_daemon()
    hoarder = Connection(daemon.socket)
    rings = [Ring(hoarder.open_queue()) for _ in range(2)]
    values = Product(rings[0].queue).a.reshape(-1)
    values[0] = 1
    rings[0].queue.call(allocate_buffer={"id": 2, "size": 64})
    assert rings[0].keep(scaling(7, 0, source=2), 4095)
    worker = hoarder.worker_pid()
    before = int(process_fact(worker, "VmRSS"))
    for plan in range(2000):  # over 650 MiB of them
        for ring in rings:
            assert ring.keep(scaling(plan, 1000), plan)
    if "libasan" not in Path(f"/proc/{worker}/maps").read_text():
        assert int(process_fact(worker, "VmRSS")) - before < 512 * 1024

    rings[1].await_ticket(rings[1].ticket)
    for plan in 5, 1999, 1:
        assert rings[0].repeat(plan, (1, 0), (1, 64)) == 0
        assert values[16] == plan
    # An evicted plan still knows which of its operands is on the device, though that buffer is gone.
    rings[0].queue.call(free_buffer={"id": 2})
    rings[0].queue.call(allocate_buffer={"id": 3, "size": 64})
    assert rings[0].repeat(4095, (3, 0), (1, 64)) == 0
    assert values[16] == 0

    # Plans are restored one to a turn, and a request still waits for all the entries before it.
    for plan in range(10, 60):
        rings[1].publish(plan, (1, 0), (1, 64 * plan))
    rings[0].queue.call(free_buffer={"id": 1})
    rings[1].await_ticket(rings[1].ticket)
    np.testing.assert_array_equal(values[160:960:16], range(10, 60))

    newcomer = Ring(Connection(daemon.socket).open_queue())
    values = Product(newcomer.queue).a.reshape(-1)
    assert newcomer.keep(scaling(3, 0), 0)
    assert newcomer.repeat(0, (1, 0), (1, 128)) == 0
    np.testing.assert_equal(values[32], 3 * values[0])
