"""What one user may take, and what one may learn of another."""

import mmap
import os
import signal

import numpy as np
import pytest

from daemons import wait_until
from wire import Connection, Refused, Request, code_name, memfd
from work import (
    FLAWED,
    MATRIX_BYTES,
    NOBODY,
    SHARED,
    Product,
    connect_as_nobody,
    copy,
    needs_root,
    new_product,
    start_endless,
)


def succeeds(attempt):
    try:
        return attempt()
    except Refused:
        return False


def test_connections_are_limited(start_daemon):
    daemon = start_daemon("--max-connections", 2)
    held = [wait_until(lambda: succeeds(lambda: Connection(daemon.socket))) for _ in range(2)]
    with pytest.raises(Refused, match="LIMIT.*2 connections.*--max-connections"):
        Connection(daemon.socket)
    held.pop().close()
    wait_until(lambda: succeeds(lambda: Connection(daemon.socket)))


def test_memory_is_limited_across_a_users_connections(start_daemon):
    daemon = start_daemon("--max-host-memory", "1M", "--max-device-memory", "1.5MiB")
    first, second = (Connection(daemon.socket).open_queue() for _ in range(2))
    with (
        memfd(1 << 45) as sparse,
        pytest.raises(Refused, match="LIMIT.*1.0 MiB of host.*32.0 TiB.*--max-host-memory"),
    ):
        first.call(sparse, map_buffer={"id": 1})
    first.call(allocate_buffer={"id": 1, "size": 1 << 20})
    with pytest.raises(Refused, match="LIMIT.*1.5 MiB of device memory.*--max-device-memory"):
        second.call(allocate_buffer={"id": 1, "size": 1 << 20})
    first.call(free_buffer={"id": 1})
    second.call(allocate_buffer={"id": 1, "size": 1 << 20})


def test_jobs_queues_and_buffers_are_limited(start_daemon):
    daemon = start_daemon("--max-jobs", 2, "--max-queues", 1, "--max-buffers", 1)
    product = start_endless(daemon)
    queue = product.queue
    queue.submit(product.job())
    with pytest.raises(Refused, match="BUSY.*2 jobs in flight"):
        queue.submit(product.job())
    with pytest.raises(Refused, match="LIMIT.*1 buffers"):
        queue.call(allocate_buffer={"id": 2, "size": 1})
    with pytest.raises(Refused, match="LIMIT.*1 queues"):
        queue.connection.open_queue().call(allocate_buffer={"id": 2, "size": 1})
    queue.close()


def test_jobs_that_are_planned_side_by_side_keep_to_the_limit(start_daemon):
    daemon = start_daemon("--max-jobs", 1)
    products = [new_product(daemon) for _ in range(3)]
    connection = products[0].queue.connection
    worker = connection.worker_pid()
    os.kill(worker, signal.SIGSTOP)  # so that it reads them all before any search ends
    for product in products:
        product.queue.send(Request(submit={"job": product.long_job()}))
    os.kill(worker, signal.SIGCONT)
    assert sum(bool(succeeds(product.queue.answer)) for product in products) == 1
    assert connection.status().total.jobs_in_flight == 1
    for product in products:
        product.queue.close()


@pytest.mark.parametrize(("limit", "outcomes"), [(1, {"OK"}), (2, {"OK", "SYSTEM"})])
def test_compiles_are_limited(start_daemon, limit, outcomes):
    """This kernel's compile fails if another is running."""
    daemon = start_daemon(*FLAWED, "--max-compiles", limit)
    products = [new_product(daemon) for _ in range(2)]
    for product in products:
        product.queue.submit(product.flawed_job("compiles-alone"))
    assert {product.queue.outcome() for product in products} == outcomes


def test_jobs_wait_once_a_users_scratch_is_spent(start_daemon):
    """This kernel claims 3/5 of a user's scratch, and writes its result again and again."""
    daemon = start_daemon(*FLAWED)
    first, second, third, plain = (new_product(daemon) for _ in range(4))
    for product in first, second, third:
        product.queue.submit(product.flawed_job("hoards"))
    for _ in range(5):
        plain.check()
    assert first.d.any() and second.d.any() and not third.d.any()
    first.queue.call(cancel={"ticket": 1})
    wait_until(third.d.any)
    for product in second, third:
        product.queue.close()


@needs_root
def test_one_users_limits_are_not_anothers(start_daemon):
    daemon = start_daemon(*SHARED, "--max-connections", 1, "--max-jobs", 1, "--max-buffers", 1)
    greedy = wait_until(lambda: succeeds(lambda: start_endless(daemon)))
    Product(connect_as_nobody(daemon).open_queue()).check()
    greedy.queue.close()


@needs_root
def test_only_an_admin_sees_other_users_or_may_rescan(start_daemon):
    daemon = start_daemon(*SHARED)
    roots = new_product(daemon)
    guests = Product(connect_as_nobody(daemon).open_queue())
    admin, guest = roots.queue.connection, guests.queue.connection
    assert {client.uid for client in guest.status().clients} == {NOBODY}
    assert {client.uid for client in admin.status().clients} == {0, NOBODY}
    with pytest.raises(Refused, match="DENIED"):
        guest.call(rescan={})
    assert admin.call(rescan={}).inventory.devices
    guests.check()


def test_status_counts_each_clients_memory_jobs_time_and_failures(start_daemon):
    product = start_endless(start_daemon())
    queue = product.queue
    queue.call(allocate_buffer={"id": 2, "size": 5000})
    queue.submit(product.job())
    assert queue.connection.status().total.jobs_in_flight == 2
    queue.call(cancel={"ticket": 1})
    assert [queue.outcome(), queue.outcome()] == ["CANCELLED", "ABORTED"]
    with pytest.raises(Refused):
        queue.submit(product.job(a={"buffer": 9}))
    product.check()
    status = queue.connection.status()
    (client,) = status.clients
    assert client.usage == status.total == status.devices[0].usage
    assert list(client.devices) == ["cpu:0"]
    usage = client.usage
    assert (usage.jobs_done, usage.host_memory, usage.device_memory) == (1, 3 * MATRIX_BYTES, 5000)
    assert usage.device_ns > 0
    failures = {code_name(failure.code): failure.count for failure in usage.failures}
    assert failures == {"NOT_FOUND": 1, "CANCELLED": 1, "ABORTED": 1}


def test_no_client_can_name_anothers_buffer_or_job(daemon):
    owner = start_endless(daemon)
    other = Connection(daemon.socket).open_queue()
    for request in ({"submit": {"job": owner.job()}}, {"free_buffer": {"id": 1}}, {"cancel": {"ticket": 1}}):
        with pytest.raises(Refused, match="NOT_FOUND"):
            other.call(**request)
    assert owner.queue.connection.status().total.jobs_in_flight == 1
    owner.queue.call(cancel={"ticket": 1})
    assert owner.queue.outcome() == "CANCELLED"


@pytest.mark.parametrize("size", [MATRIX_BYTES, 1 << 20])
def test_a_new_buffer_holds_nothing_of_an_old_one(daemon, size):
    for _ in range(4):
        product = new_product(daemon)
        queue = product.queue
        queue.call(allocate_buffer={"id": 2, "size": size})
        with memfd(MATRIX_BYTES) as file, mmap.mmap(file.fileno(), 0) as seen:
            seen[:] = b"\xff" * MATRIX_BYTES
            queue.call(file, map_buffer={"id": 3})
            for job in (copy(2, 3), copy(1, 2)):
                queue.submit(job)
                assert queue.outcome() == "OK"
            assert seen[:] == bytes(MATRIX_BYTES)
        queue.call(free_buffer={"id": 2})


def test_one_clients_scratch_does_not_reach_anothers_result(daemon):
    """NaN left in a packing buffer would spoil a ragged product that read past its own packed blocks."""
    poisoner, product = new_product(daemon), new_product(daemon)
    poisoner.a[:] = poisoner.b[:] = np.nan
    for m, n, k in [(1, 1, 1), (3, 5, 7), (17, 31, 13)]:
        poisoner.queue.submit(poisoner.job())
        assert poisoner.queue.outcome() == "OK"
        product.d[:] = 0
        product.queue.submit(product.job(a={"sizes": (m, k)}, b={"sizes": (k, n)}, d={"sizes": (m, n)}))
        assert product.queue.outcome() == "OK"
        expected = np.zeros_like(product.d)
        expected[:m, :n] = product.a[:m, :k] @ product.b[:k, :n]
        np.testing.assert_array_equal(product.d, expected)
