"""The process's connection, made at first use, and the queues that calls borrow."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Callable, TypeVar

from ._library import SILENCE_MS, Error, Handle, c_string, lib

T = TypeVar("T")


class Lane:
    """A queue, with the shared memory through which ordinary arrays pass. One call uses it at a time."""

    def __init__(self, connection: Handle, device: str) -> None:
        self.connection = connection
        self.queue = Handle(connection, lib.jm_queue_close, lib.jm_queue_open, connection, c_string(device))
        self.device: str = lib.jm_queue_device(self.queue).decode()
        self.staging: Any = None  # a Memory, once a job has needed one
        self.is_abandoned = False  # to an interrupted job, which closes it


class _State:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.connection: Handle | None = None
        self.idle: dict[str, list[Lane]] = {}


_state = _State()


def _forget_parent() -> None:
    global _state
    _state = _State()


os.register_at_fork(after_in_child=_forget_parent)


def with_connection(request: Callable[[Handle], T]) -> T:
    """Connects again if the daemon has been restarted since the last request."""
    with _state.lock:
        if _state.connection:
            try:
                return request(_state.connection)
            except Error as error:
                if error.code != "no_daemon":
                    raise
            _state.connection, _state.idle = None, {}
        _state.connection = Handle(None, lib.jm_disconnect, lib.jm_connect_bounded, None, SILENCE_MS)
        return request(_state.connection)


@contextmanager
def borrow_lane(device: str) -> Iterator[Lane]:
    try:
        lane = _state.idle[device].pop()
    except LookupError:
        lane = with_connection(lambda connection: Lane(connection, device))
    try:
        yield lane
    except BaseException as error:
        if not lane.is_abandoned:
            lane.queue.close()
        if isinstance(error, Error) and error.code in ("device_lost", "no_daemon"):
            _state.idle = {}
        raise
    if lane.connection is _state.connection:
        _state.idle.setdefault(device, []).append(lane)
