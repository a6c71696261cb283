"""Checksums of objects that no configuration can spell, the same in every process."""

import zlib
from collections.abc import Mapping
from functools import partial
from types import CodeType, FunctionType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

_DEPTH = 6


def digest(value: Any, checksum: int = 0, depth: int = _DEPTH) -> int:
    """Of numbers, text, arrays and functions, and of the public attributes of any other object."""
    if isinstance(value, Tensor) and not nn.parameter.is_lazy(value):
        value = value.detach().cpu().to_dense().flatten().contiguous().view(torch.uint8).numpy()
    if isinstance(value, np.ndarray) and value.dtype.kind not in "OMm":
        return zlib.crc32(np.ascontiguousarray(value).data, checksum)
    if value is None or isinstance(value, int | float | str | bytes | np.generic):
        return zlib.crc32(repr(value).encode(), checksum)
    checksum = zlib.crc32((value if isinstance(value, type) else type(value)).__name__.encode(), checksum)
    for part in _parts(value) if depth else ():
        checksum = digest(part, checksum, depth - 1)
    return checksum


def _parts(value: Any) -> Any:
    if isinstance(value, Mapping):
        return [part for item in value.items() for part in item]
    if isinstance(value, list | tuple | np.ndarray):
        return value
    if isinstance(value, FunctionType):
        constants = [c for c in value.__code__.co_consts if not isinstance(c, CodeType | frozenset)]
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        return [value.__code__.co_names, constants, [c for c in cells if isinstance(c, int | float | str)]]
    if isinstance(value, partial):
        return value.func, value.args, value.keywords
    if isinstance(value, nn.Module):
        # A list on a module is more often its record of events than a setting.
        layers = [{k: v for k, v in _public(m).items() if not isinstance(v, list)} for m in value.modules()]
        tensors = [(t, t.requires_grad) for t in (*value.parameters(), *value.buffers())]
        return [*map(type, value.modules()), *layers, *tensors]
    return [] if isinstance(value, type) else [_public(value)]


def _public(value: Any) -> dict[str, Any]:
    return {name: part for name, part in getattr(value, "__dict__", {}).items() if not name.startswith("_")}
