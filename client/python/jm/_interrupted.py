"""Jobs of interrupted calls. A stopped daemon may still run one, and write its outputs, much later."""

from __future__ import annotations

import ctypes
import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._library import Error, answered, lib
from ._session import Lane

_GRACE_SECONDS = 0.5  # for a running daemon to cancel a job

# By the event of the job's end.
_outputs: dict[threading.Event, list[NDArray[Any]]] = {}


def abandon(lane: Lane, ticket: ctypes.c_uint64, outputs: list[NDArray[Any]]) -> None:
    """Cancels the job, and closes its lane once it has ended."""
    lane.is_abandoned = True
    ended = threading.Event()
    _outputs[ended] = outputs

    def see_out() -> None:
        answered(lib.jm_cancel, lane.queue, ticket)
        answered(lib.jm_wait, lane.queue, ticket, -1, None)
        lane.queue.close()
        del _outputs[ended]
        ended.set()

    threading.Thread(target=see_out, name="jm-cancel", daemon=True).start()
    ended.wait(_GRACE_SECONDS)


def check_usable(view: NDArray[Any]) -> None:
    for ended, outputs in _outputs.copy().items():
        if any(np.may_share_memory(view, output) for output in outputs) and not ended.wait(_GRACE_SECONDS):
            raise Error(
                "an interrupted job that writes this array has not ended; the daemon may be stopped",
                "pending",
            )
