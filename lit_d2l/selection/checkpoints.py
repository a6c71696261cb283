"""Checkpoint files: Lightning's own layout, with a header of ours, and nothing that needs unpickling."""

import io
import warnings
from pathlib import Path
from typing import Any

import torch

from lit_d2l.errors import UsageError, require
from lit_d2l.files import write_file

HEADER = "lit_d2l"
FORMAT = 1


def write_checkpoint(path: Path, checkpoint: dict[str, Any], header: dict[str, Any]) -> None:
    content = io.BytesIO()  # torch's own writer would hide a full disk behind an assertion
    torch.save({**checkpoint, HEADER: {**header, "format": FORMAT}}, content)
    write_file(path, content.getbuffer())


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
    return checkpoint
