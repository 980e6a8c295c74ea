"""Modules that are too slow to import before they are needed."""

import importlib
import os
import threading
from typing import Any

# A fork during an import would leave the module locked for ever in the child.
_importing = threading.RLock()
os.register_at_fork(
    before=_importing.acquire, after_in_parent=_importing.release, after_in_child=_importing.release
)


def late(name: str) -> Any:
    with _importing:
        return importlib.import_module(name)
