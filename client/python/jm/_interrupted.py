"""Jobs of interrupted calls. A stopped daemon may still run one, and write its outputs, much later."""

from __future__ import annotations

import ctypes
import mmap
import os
import threading
import time
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._library import Error, answered, lib
from ._session import Lane

_GRACE_SECONDS = 0.5  # for a running daemon to cancel a job


class _End:
    """Like a threading.Event, but a child of fork sees it set too, or that its process has gone."""

    def __init__(self) -> None:
        self._flag = mmap.mmap(-1, 1)
        self._pid = os.getpid()

    def set(self) -> None:
        self._flag[0] = 1

    def comes_soon(self) -> bool:
        deadline = time.monotonic() + _GRACE_SECONDS
        while not self._flag[0] and (self._pid == os.getpid() or os.path.exists(f"/proc/{self._pid}")):
            if time.monotonic() > deadline:
                return False
            time.sleep(0.001)
        return True


_outputs: dict[_End, list[NDArray[Any]]] = {}


def abandon(lane: Lane, ticket: ctypes.c_uint64, outputs: list[NDArray[Any]]) -> None:
    """Cancels the job, and closes its lane once it has ended."""
    lane.is_abandoned = True
    ended = _End()
    _outputs[ended] = outputs

    def see_out() -> None:
        answered(lib.jm_cancel, lane.queue, ticket)
        answered(lib.jm_wait, lane.queue, ticket, -1, None)
        lane.queue.close()
        del _outputs[ended]
        ended.set()

    threading.Thread(target=see_out, name="jm-cancel", daemon=True).start()
    ended.comes_soon()


def check_usable(view: NDArray[Any]) -> None:
    for ended, outputs in _outputs.copy().items():
        if any(np.may_share_memory(view, output) for output in outputs) and not ended.comes_soon():
            raise Error(
                "an interrupted job that writes this array has not ended; the daemon may be stopped",
                "pending",
            )
