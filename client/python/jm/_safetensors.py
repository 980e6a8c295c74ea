"""Reading safetensors files: 8 bytes of length, a JSON header of that length, and then the values."""

from __future__ import annotations

import json
import math
import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._types import NUMPY_NAMES, checked

_LONGEST_HEADER = 100_000_000  # the format's own limit
_TYPES = {name.upper().replace("S", "I").replace("E", "F8_E"): dtype for name, dtype in NUMPY_NAMES.items()}


def _tensor(data: NDArray[Any], entry: dict[str, Any]) -> NDArray[Any]:
    if not _TYPES.get(entry["dtype"]):
        raise ValueError(f"jm has no element type for {entry['dtype']!r}")
    dtype, shape, (start, end) = checked(_TYPES[entry["dtype"]]), entry["shape"], entry["data_offsets"]
    if min([start, *shape]) < 0 or end > len(data) or end - start != math.prod(shape) * dtype.itemsize:
        raise ValueError(f"bytes {start} to {end} of {len(data)} are not a tensor of shape {shape}")
    return data[start:end].view(dtype).reshape(shape)


def read(path: str) -> NDArray[Any] | dict[str, NDArray[Any]]:
    """Maps the file. A path that ends in ":NAME" gives one tensor."""
    file, separator, name = path.partition(".safetensors:")
    path = file + separator[:-1] if separator and not os.path.exists(path) else path
    try:
        whole = np.asarray(np.memmap(path, np.uint8, "r"))
        length = int.from_bytes(whole[:8].tobytes(), "little")
        if length > min(len(whole) - 8, _LONGEST_HEADER):
            raise ValueError(f"its header would have {length} bytes")
        header, data = json.loads(whole[8 : 8 + length].tobytes()), whole[8 + length :]
        names = [key for key in header.keys() if key != "__metadata__"]
        if not separator or path != file + separator[:-1]:
            return {key: _tensor(data, header[key]) for key in names}
        if name not in names:
            raise ValueError(f"it has no tensor {name!r}")
        return _tensor(data, header[name])
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(f"cannot read {path!r} as safetensors: {error}") from None
