"""Checkpoint files: Lightning's own layout, with a header of ours, and nothing that needs unpickling."""

import copy
import io
import pickle
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.serialization import config as serialization

from lit_d2l.errors import UsageError, require
from lit_d2l.files import is_whole_archive, write_file
from lit_d2l.storage.format_1 import upgrade_header

HEADER = "lit_d2l"
FORMAT = 2
_ARRAY = "numpy.ndarray"


def write_checkpoint(path: Path, checkpoint: dict[str, Any], header: dict[str, Any]) -> None:
    content = io.BytesIO()  # torch's own writer would hide a full disk behind an assertion
    plain = _converted({**checkpoint, HEADER: {"format": FORMAT, **header}}, to_numpy=False)
    with serialization.patch("save.compute_crc32", True):  # type: ignore[attr-defined]
        torch.save(plain, content)
    content.seek(0)
    objects = torch.serialization.get_unsafe_globals_in_checkpoint(content)
    require(
        not objects,
        f"a checkpoint would hold a {objects[:1] and objects[0]}, which only unpickling could load; "
        "keep the state of the module, its optimizers and callbacks to tensors and plain values",
    )
    write_file(path, content.getbuffer())


def _converted(value: Any, to_numpy: bool) -> Any:
    """NumPy's values need unpickling, so its scalars are stored as Python's, and its arrays as lists."""
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray):
        return {_ARRAY: value.tolist(), "dtype": value.dtype.str}
    if isinstance(value, dict):
        if to_numpy and _ARRAY in value:
            return np.array(value[_ARRAY], value["dtype"])
        value = copy.copy(value)  # a `state_dict` has an attribute with its layers' versions
        dict.update(value, {key: _converted(item, to_numpy) for key, item in value.items()})
    return (
        type(value)(_converted(item, to_numpy) for item in value) if type(value) in (list, tuple) else value
    )


def read_checkpoint(path: str | Path, if_damaged: str = "use another copy of it") -> dict[str, Any]:
    require(Path(path).is_file(), f"there is no checkpoint file at {path}; a run's is RUN/model.ckpt")
    try:
        content = io.BytesIO(Path(path).read_bytes())
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    damaged = f"{path} is damaged, is cut short or is no checkpoint; {if_damaged}"
    require(is_whole_archive(content), damaged)
    content.seek(0)
    try:
        with warnings.catch_warnings(action="ignore"):
            checkpoint = torch.load(content, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise UsageError(
            f"{path} holds objects that could run code when loaded; use a file that lit-d2l wrote"
        ) from error
    except Exception as error:
        raise UsageError(damaged) from error
    header = checkpoint.get(HEADER) if isinstance(checkpoint, dict) else None
    if not isinstance(header, dict) or not isinstance(header.get("format"), int):
        raise UsageError(f"{path} was not written by lit-d2l; open it with the program that wrote it")
    require(
        header["format"] <= FORMAT,
        f"{path} has format {header['format']}, and this lit-d2l reads up to {FORMAT}; upgrade lit-d2l",
    )
    upgrade_header(header, checkpoint)
    return _converted(checkpoint, to_numpy=True)
