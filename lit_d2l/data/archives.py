"""Unpacking zip and tar archives that may come from a stranger."""

import contextlib
import lzma
import shutil
import stat
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from lit_d2l.errors import UsageError, require
from lit_d2l.files import PARTIAL_SUFFIX

MAX_BYTES = 4 * 2**30  # 78 times Fashion-MNIST
MAX_ENTRIES = 200_000
_MAX_HEADER_BYTES = 2**20
# zipfile raises RuntimeError for a password or an unknown compression; ValueError covers our refusals.
_FAILURES = (
    *(tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError),
    *(EOFError, OSError, RuntimeError, ValueError),
)


class _Entry(NamedTuple):
    name: str
    size: int
    is_folder: bool
    is_special: bool
    open: Callable[[], Any]


class _BoundedTarInfo(tarfile.TarInfo):
    """tarfile reads an extended header into memory whole, whatever size it claims."""

    def _proc_member(self, archive: tarfile.TarFile) -> tarfile.TarInfo:  # tarfile's hook for subclasses
        require(self.isreg() or self.size <= _MAX_HEADER_BYTES, "it has an oversized header")
        return super()._proc_member(archive)  # type: ignore[misc]


def unpack_archive(archive: Path, folder: Path) -> None:
    """Unpack into the new `folder`, which appears whole or not at all."""
    try:
        with (
            _entries(archive) as entries,
            tempfile.TemporaryDirectory(PARTIAL_SUFFIX, ".", folder.parent) as scratch,
        ):
            staged = Path(scratch, folder.name)  # the scratch folder itself is closed to other users
            staged.mkdir()
            for entry in _vetted(entries):
                path = staged / entry.name
                (path if entry.is_folder else path.parent).mkdir(parents=True, exist_ok=True)
                if not entry.is_folder:
                    with entry.open() as source, path.open("wb") as target:
                        shutil.copyfileobj(source, target)
            staged.rename(folder)
    except _FAILURES as error:
        reason = "it is not a whole zip or tar archive" if isinstance(error, tarfile.ReadError) else error
        raise UsageError(
            f"cannot unpack {archive}: {reason}; if you trust it, unpack it yourself into {folder}"
        ) from error


@contextlib.contextmanager
def _entries(archive: Path) -> Iterator[Iterator[_Entry]]:
    # Not zipfile.is_zipfile, which also says yes to a tar that ends with a zip.
    with archive.open("rb") as stream:
        is_zip = stream.read(4) in (b"PK\3\4", b"PK\5\6")
    if is_zip:
        with zipfile.ZipFile(archive) as zipped:
            yield (
                _Entry(
                    info.filename,
                    info.file_size,
                    info.is_dir(),
                    stat.S_ISLNK(info.external_attr >> 16),
                    partial(zipped.open, info),
                )
                for info in zipped.infolist()
            )
    else:
        with tarfile.open(archive, tarinfo=_BoundedTarInfo) as tar:
            yield (
                _Entry(
                    info.name,
                    info.size,
                    info.isdir(),
                    not (info.isdir() or info.isreg()),
                    partial(tar.extractfile, info),
                )
                for info in tar
            )


def _vetted(entries: Iterable[_Entry]) -> list[_Entry]:
    """Judge by the headers, before a byte is written: neither reader yields more than a header states."""
    accepted: list[_Entry] = []
    total = 0
    for entry in entries:
        path = PureWindowsPath(entry.name)  # knows both separators, and drives
        require(not path.anchor and ".." not in path.parts, f"{entry.name!r} would leave the folder")
        require(not entry.is_special, f"{entry.name!r} is a link or a device")
        total += entry.size
        require(entry.size >= 0 and total <= MAX_BYTES, f"it unpacks to more than {MAX_BYTES / 2**30:g} GiB")
        require(len(accepted) < MAX_ENTRIES, f"it has more than {MAX_ENTRIES:,} entries")
        accepted.append(entry)
    return accepted
