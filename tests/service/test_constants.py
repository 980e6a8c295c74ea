"""Constants whose clients give wrong hashes, stop half way, or belong to different users."""

import os

import numpy as np
import pytest

from wire import Connection, Refused, memfd
from work import MATRIX_BYTES, SHARED, Holdings, connect_as_nobody, copy, needs_root

PART = MATRIX_BYTES // 4
BYTES = np.random.default_rng(1).bytes(MATRIX_BYTES)
COLLIDING = BYTES[:-1] + bytes([BYTES[-1] ^ 1])


def send(queue, data, offset, length=PART, id=1):
    """Returns the offset of the next part, or None. Every constant here claims the same hash."""
    with memfd(min(length, len(data) - offset)) as file:
        file.write(data[offset : offset + length])
        part = {"id": id, "size": len(data), "hash": 7, "offset": offset}
        reply = queue.call(file, constant_part=part).buffer
    return reply.next_part if reply.HasField("next_part") else None


def bring(queue, data, offset=0, length=PART):
    while offset is not None:
        offset = send(queue, data, offset, length)
    return queue


def stored(queue):
    with memfd(MATRIX_BYTES) as file:
        queue.call(file, map_buffer={"id": 2})
        queue.submit(copy(1, 2))
        assert queue.outcome() == "OK"
        return os.pread(file.fileno(), MATRIX_BYTES, 0)


def new_queues(daemon, count):
    return [Connection(daemon.socket).open_queue() for _ in range(count)]


def copies(queue):
    return queue.connection.status().total.device_memory / MATRIX_BYTES


def test_a_collision_gives_nobody_other_bytes(start_daemon):
    brought = [BYTES, COLLIDING, COLLIDING, BYTES]
    queues = list(map(bring, new_queues(start_daemon(), 4), brought))
    assert list(map(stored, queues)) == brought
    assert copies(queues[0]) == 2


@pytest.mark.parametrize("overtaking", [BYTES, COLLIDING], ids=["equal", "colliding"])
def test_a_stopped_client_holds_up_nobody(start_daemon, overtaking):
    slow, quick = new_queues(start_daemon(), 2)
    offset = send(slow, BYTES, 0)
    assert stored(bring(quick, overtaking, length=PART + 5)) == overtaking
    assert stored(bring(slow, BYTES, offset)) == BYTES
    assert copies(slow) == len({BYTES, overtaking})


def test_an_unfinished_constant_has_no_id_and_is_given_back(start_daemon):
    daemon = start_daemon()
    holdings = Holdings(daemon)
    (queue,) = new_queues(daemon, 1)
    send(queue, BYTES, 0)
    with pytest.raises(Refused, match="NOT_FOUND"):
        stored(queue)
    with pytest.raises(Refused, match=f"INVALID: buffer 1: .*starts at {PART}, not at 8"):
        send(queue, BYTES, 8)
    with pytest.raises(Refused, match="INVALID.*none of the constant's bytes"):
        send(queue, BYTES, 0, length=0)
    with pytest.raises(Refused, match="INVALID.*already in use"):
        send(queue, BYTES, 0, id=2)
    send(queue, BYTES, 0)
    queue.call(free_buffer={"id": 1})
    send(queue, BYTES, 0)
    queue.connection.close()
    holdings.check_reclaimed()


def test_it_is_charged_once(start_daemon):
    first, second, third = new_queues(start_daemon("--max-device-memory", MATRIX_BYTES), 3)
    bring(first, BYTES)
    assert stored(bring(second, BYTES)) == BYTES
    with pytest.raises(Refused, match="LIMIT.*device memory"):
        bring(third, COLLIDING)


@needs_root
def test_users_share_none(start_daemon):
    daemon = start_daemon(*SHARED)
    ours = bring(Connection(daemon.socket).open_queue(), BYTES)
    theirs = connect_as_nobody(daemon).open_queue()
    offsets = [send(theirs, COLLIDING, offset) for offset in range(0, MATRIX_BYTES, PART)]
    assert offsets == [PART, 2 * PART, 3 * PART, None]  # a collision would have sent it back to 0
    again = bring(connect_as_nobody(daemon).open_queue(), BYTES)
    assert stored(again) == BYTES and copies(ours) == 3
