"""Writing files so that a crash or a full disk never leaves half of one, and checking them."""

import contextlib
import os
import secrets
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from lit_d2l.errors import UsageError

PARTIAL_SUFFIX = ".partial"
_FOLDER_ATTRIBUTE = 0x10


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a full disk or a read-only folder into a message."""
    try:
        yield
    except OSError as error:
        raise UsageError(
            f"cannot write {path}: {error.strerror or error}; "
            "free some space, close whatever has it open, or choose another folder"
        ) from error


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path beside `path`, which takes its place only if the block succeeds."""
    scratch = path.with_name(f".{secrets.token_hex(6)}{PARTIAL_SUFFIX}")
    try:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield scratch
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
            scratch.replace(path)
    finally:
        with contextlib.suppress(OSError):
            scratch.unlink()


def write_file(path: Path, content: str | bytes | memoryview) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content.encode() if isinstance(content, str) else content)


def is_whole_archive(file: Path | IO[bytes]) -> bool:
    """torch writes a checksum for each part of the archive, and never looks at one when it loads."""
    try:
        with zipfile.ZipFile(file) as archive:
            parts = archive.infolist()
            if any(part.external_attr & _FOLDER_ATTRIBUTE for part in parts):
                return False  # torch would leave that tensor unread
            # Format 1 has no checksums where its user had switched them off.
            return not any(part.CRC for part in parts) or archive.testzip() is None
    except Exception:  # a broken archive raises a dozen kinds
        return False
