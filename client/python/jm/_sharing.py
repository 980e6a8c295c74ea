"""Handing arrays to other processes. multiprocessing and joblib send a reference; pickle, the values."""

from __future__ import annotations

import os
import sys
import threading
import time
from functools import cache
from types import FrameType
from typing import Any

from ._core import Block, view
from ._creation import array
from ._descriptor import Descriptor, standard_filled
from ._host import numpy_view
from ._imports import late
from ._operation import forget_captures
from ._pages import Pages, Segment
from ._recorder import check_not_recording
from ._session import HOST, import_block, revive
from ._storing import store, values_of
from ._types import U8, Array, code_of

_LINGER_SECONDS = 10
_SENDERS = ("multiprocessing.reduction", "loky.backend.reduction", "joblib.pool")


@cache
def _lock(_pid: int) -> threading.RLock:
    return threading.RLock()


def _move_out_of_pool(block: Block) -> None:
    """The daemon shares and freezes whole buffers, and other arrays lie in this one."""
    assert block.device
    own = block.device.allocate(block.size, False)
    copy = store(view(own, code_of(U8), (block.size,)), view(block, code_of(U8), (block.size,)))
    copy._block.wait()
    block.swap(own)
    forget_captures(block)


def share(x: Array) -> int:
    """A descriptor of the array's block alone, which the block keeps."""
    check_not_recording()
    block = x._block
    if not block.device:
        numpy_view(x)
        if not isinstance(block.owner, Pages):
            raise TypeError(
                "this is a copy of one element, or a view of a NumPy array; share a jm.array of it"
            )
        return block.owner.share()
    if block.owner is None:
        with _lock(os.getpid()):
            revive(block)
            if not block.own_buffer:
                _move_out_of_pool(block)
            block.wait()
            if block.owner is None and block.own_buffer:
                block.owner = Descriptor(block.own_buffer.share())
    assert isinstance(block.owner, Descriptor)
    return block.owner.number(x.device)


def _await_receivers() -> None:
    """A receiver fetches the descriptor from its sender, and a pool hangs if that one has retired."""
    sharer = late("multiprocessing.resource_sharer")
    deadline = time.monotonic() + _LINGER_SECONDS
    while sharer._resource_sharer._cache and time.monotonic() < deadline:
        time.sleep(0.001)
    sharer.stop(_LINGER_SECONDS)  # lets the last transfer end


@cache
def _prepare_to_send(_pid: int) -> None:
    late("multiprocessing.resource_sharer")
    if late("multiprocessing").parent_process():
        # At priority 0, multiprocessing closes its listener.
        late("multiprocessing.util").Finalize(None, _await_receivers, exitpriority=1)


def _receive(sent: Any, size: int, location: str, *layout: Any) -> Array:
    with standard_filled():
        number = sent.detach()
    if location == HOST:
        return view(Block(size, Pages(Segment(number, max(size, 1)), 0, max(size, 1))), *layout)
    block = import_block(Descriptor(number), size, location)
    block.owner = None  # closes the descriptor, of which a pool's results could take all
    return view(block, *layout)


def _is_for_a_process(frame: FrameType | None) -> bool:
    """Asks who is pickling. Registering with each sender would mean importing them all with jm."""
    while frame and "cloudpickle" in frame.f_globals.get("__name__", ""):
        frame = frame.f_back
    return frame is not None and frame.f_globals.get("__name__", "").endswith(_SENDERS)


def reduce(x: Array) -> tuple[Any, ...]:
    block = x._block
    if not (_is_for_a_process(sys._getframe(1).f_back) and (block.device or isinstance(block.owner, Pages))):
        return array, (values_of(x), None, x.device)
    _prepare_to_send(os.getpid())
    number = share(x)
    with standard_filled():
        sent = late("multiprocessing.reduction").DupFd(number)
    return _receive, (sent, block.size, x.device, x._type, x.shape, x._strides, x._offset, x._is_writeable)
