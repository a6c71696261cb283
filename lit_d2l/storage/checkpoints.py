"""Checkpoint files: Lightning's own layout, with a header of ours, and nothing that needs unpickling."""

import io
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning_utilities.core.apply_func import apply_to_collection

from lit_d2l.errors import UsageError, require
from lit_d2l.files import write_file
from lit_d2l.storage.format_1 import upgrade_header

HEADER = "lit_d2l"
FORMAT = 2
_ARRAY = "numpy.ndarray"


def write_checkpoint(path: Path, checkpoint: dict[str, Any], header: dict[str, Any]) -> None:
    content = io.BytesIO()  # torch's own writer would hide a full disk behind an assertion
    plain = apply_to_collection(checkpoint, (np.generic, np.ndarray), _without_numpy)
    torch.save({**plain, HEADER: {"format": FORMAT, **header}}, content)
    content.seek(0)
    objects = torch.serialization.get_unsafe_globals_in_checkpoint(content)  # type: ignore[arg-type]
    require(
        not objects,
        f"a checkpoint would hold a {objects[:1] and objects[0]}, which only unpickling could load; "
        "keep the state of the module, its optimizers and callbacks to tensors and plain values",
    )
    write_file(path, content.getbuffer())


def _without_numpy(value: Any) -> Any:
    return (
        {_ARRAY: value.tolist(), "dtype": value.dtype.str} if isinstance(value, np.ndarray) else value.item()
    )


def _with_numpy(value: Any) -> Any:
    if isinstance(value, dict) and _ARRAY in value:
        return np.array(value[_ARRAY], value["dtype"])
    for key, item in (
        value.items() if isinstance(value, dict) else enumerate(value) if type(value) is list else ()
    ):
        value[key] = _with_numpy(item)
    return value


def read_checkpoint(path: str | Path) -> dict[str, Any]:
    require(Path(path).is_file(), f"there is no checkpoint file at {path}; a run's is RUN/model.ckpt")
    try:
        with warnings.catch_warnings(action="ignore"):
            checkpoint = torch.load(Path(path), map_location="cpu", weights_only=True)
    except Exception as error:  # torch raises a dozen kinds for a broken file
        raise UsageError(
            f"{path} is cut short, is no checkpoint, or holds objects that could run code when loaded; "
            "use a whole file that lit-d2l wrote"
        ) from error
    header = checkpoint.get(HEADER) if isinstance(checkpoint, dict) else None
    if not isinstance(header, dict) or not isinstance(header.get("format"), int):
        raise UsageError(f"{path} was not written by lit-d2l; open it with the program that wrote it")
    require(
        header["format"] <= FORMAT,
        f"{path} has format {header['format']}, and this lit-d2l reads up to {FORMAT}; upgrade lit-d2l",
    )
    upgrade_header(header)
    return _with_numpy(checkpoint)
