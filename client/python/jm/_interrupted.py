"""Interrupted waits. A stopped daemon may still run their jobs, and write their outputs, much later."""

from __future__ import annotations

import mmap
import os
import threading
import time
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _core
from ._core import Device, Run
from ._errors import Error
from ._session import open_devices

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


def cancel(device: Device, run: Run | None, outputs: list[NDArray[Any]]) -> None:
    """Cancels this thread's jobs: those that the run needs, or else all. `outputs` lie on the host."""
    if not (tickets := device.tickets(run)):
        return
    ended = _End()
    _outputs[ended] = outputs

    def see_out() -> None:
        for ticket in tickets:
            device.cancel(ticket)
        device.wait(max(tickets))
        del _outputs[ended]
        ended.set()

    threading.Thread(target=see_out, name="jm-cancel", daemon=True).start()
    ended.comes_soon()


def synchronize() -> None:
    """Waits for every call of this process, and raises the first failure that nothing has raised yet."""
    try:
        _core.synchronize()
    except Error:
        raise
    except BaseException:
        for device in open_devices():
            cancel(device, None, [])
        raise


def any_unfinished() -> bool:
    return bool(_outputs)


def check_usable(view: NDArray[Any]) -> None:
    for ended, outputs in _outputs.copy().items():
        if any(np.may_share_memory(view, output) for output in outputs) and not ended.comes_soon():
            raise Error(
                "an interrupted job that writes this array has not ended; the daemon may be stopped",
                "pending",
            )
