"""Named data files: found in the data folder or downloaded into it, and checked against a hash."""

import contextlib
import hashlib
import os
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

import platformdirs
import yaml
from filelock import FileLock
from isal import igzip, isal_zlib

from lit_d2l.data.archives import unpack_archive
from lit_d2l.errors import UsageError, require, suggest
from lit_d2l.files import replacing

DEBIAN_FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
_CATALOGUE = "hub.yaml"
_PAUSES = (0, 0.5, 2)  # seconds before each attempt at a download
_TIMEOUTS = (4, 30)  # seconds to connect, and of silence after that
_CHUNK = 2**20
_BROKEN_GZIP: tuple[Any, ...] = (EOFError, igzip.BadGzipFile, isal_zlib.error)  # isal mistypes its error


@dataclass(frozen=True)
class _File:
    url: str
    hash: str
    filename: str
    unpack: bool = False

    other_source = ""

    def places(self, folder: Path) -> list[Path]:
        """Where a copy may already be, the preferred place first."""
        return [folder / self.filename]

    def chunks(self, path: Path) -> Iterator[bytes]:
        """The bytes that the hash is of."""
        with path.open("rb") as stream:
            yield from iter(partial(stream.read, _CHUNK), b"")


class _HouseFile(_File):
    def chunks(self, path: Path) -> Iterator[bytes]:
        # A copy from Kaggle or a Windows checkout may differ in its line ends, which changes no cell.
        with path.open(encoding="latin-1") as lines:
            yield from (line.removesuffix("\n").encode("latin-1") + b"\n" for line in lines)


class _FashionFile(_File):
    other_source = ", or install Debian's package dataset-fashion-mnist"

    def places(self, folder: Path) -> list[Path]:
        names = self.filename.removesuffix(".gz"), self.filename  # unpacked is the faster to read
        own = [parent / name for name in names for parent in (folder, folder / "FashionMNIST" / "raw")]
        return [*own, DEBIAN_FASHION_MNIST / self.filename]

    def chunks(self, path: Path) -> Iterator[bytes]:
        # Debian packs the same bytes anew. A broken stream ends early, and so fails the hash.
        with path.open("rb") as stream, contextlib.suppress(*_BROKEN_GZIP):
            source = igzip.open(stream) if stream.peek(2).startswith(b"\x1f\x8b") else stream
            yield from islice(iter(partial(source.read, _CHUNK), b""), 64)  # the largest has 45 chunks


_HOUSE_SHA1 = {
    "train": "585e9cc93e70b39160e7921475f9bcd7d31219ce",
    "test": "fa19780a7b011d9b009e8bff8e99922a8ee2eb90",
}
_FASHION_SHA256 = {
    ("train_images", "train-images-idx3"): "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
    ("train_labels", "train-labels-idx1"): "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
    ("test_images", "t10k-images-idx3"): "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
    ("test_labels", "t10k-labels-idx1"): "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
}
_SHIPPED: dict[str, _File] = {
    f"kaggle_house_{split}": _HouseFile(
        f"http://d2l-data.s3-accelerate.amazonaws.com/kaggle_house_pred_{split}.csv",
        f"sha1:{digest}",
        f"kaggle_house_pred_{split}.csv",
    )
    for split, digest in _HOUSE_SHA1.items()
} | {
    f"fashion_mnist_{part}": _FashionFile(
        f"http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/{stem}-ubyte.gz",
        f"sha256:{digest}",
        f"{stem}-ubyte.gz",
    )
    for (part, stem), digest in _FASHION_SHA256.items()
}
_registered: dict[str, _File] = {}


class _Copy(NamedTuple):
    path: Path
    content: bytearray  # empty unless it was asked for


def register(name: str, url: str, hash: str, *, filename: str | None = None, unpack: bool = False) -> None:
    """Add a named file. `hash` is "sha256:..." or "sha1:..."; `filename` defaults to the URL's last part."""
    _registered[name] = _describe(name, url, hash, filename, unpack)


def fetch(name: str, root: str | Path | None = None) -> Path:
    """The checked file, or an archive's unpacked folder; downloaded only if there is no copy."""
    folder = data_folder(root)
    file = _look_up(name, folder)
    if not file.unpack:
        return _obtain(file, folder).path
    # Named after the hash, so it is neither a folder of the user's nor left from an older archive.
    unpacked = folder / f"{name}-{file.hash.partition(':')[2][:8]}"
    if not unpacked.is_dir():
        archive = _obtain(file, folder).path
        with _locked(archive, f"unpack {archive.name}"):
            if not unpacked.is_dir():
                unpack_archive(archive, unpacked)
    return unpacked


def read(name: str, root: str | Path | None = None) -> bytearray:
    """The very bytes that passed the check: one pass over the file, where `fetch` and a read make two."""
    folder = data_folder(root)
    return _obtain(_look_up(name, folder), folder, keep=True).content


def download(names: Sequence[str] = (), root: str | Path | None = None) -> list[Path]:
    """Fetch the named files, or all of them."""
    folder = data_folder(root)
    for name in names:  # a misspelt name should not wait for the downloads ahead of it
        _look_up(name, folder)
    return [fetch(name, folder) for name in names or _catalogue(folder)]


def data_folder(root: str | Path | None = None) -> Path:
    chosen = root or os.environ.get("LIT_D2L_DATA") or platformdirs.user_cache_dir("lit-d2l", appauthor=False)
    return Path(chosen).expanduser().absolute()


def _describe(name: str, url: str, hash: str, filename: str | None = None, unpack: bool = False) -> _File:
    require(re.fullmatch(r"\w[\w.-]*", name), f"{name!r} cannot name a data file; use letters, digits and _")
    require(name not in _SHIPPED, f"{name!r} is a shipped data file; choose another name")
    require(re.fullmatch(r"https?://\S+", url), f"{name}: the url must be http:// or https://, not {url!r}")
    require(
        re.fullmatch("sha256:[0-9a-f]{64}|sha1:[0-9a-f]{40}", hash.lower()),
        f"{name}: the hash must be sha256: and 64 hex digits, or sha1: and 40, not {hash!r}",
    )
    filename = filename or unquote(urlsplit(url).path).rpartition("/")[2]
    require(
        re.fullmatch(r"[^./\\:\0-\x1f][^/\\:\0-\x1f]*", filename) and filename != _CATALOGUE,
        f"{name}: it cannot be saved as {filename!r}; set filename to a plain name, without a folder",
    )
    return _File(url, hash.lower(), filename, unpack)


def _catalogue(folder: Path) -> dict[str, _File]:
    files = _SHIPPED | _registered
    path = folder / _CATALOGUE
    try:
        listed = yaml.safe_load(path.read_bytes()) if path.exists() else None
        return files | {name: _describe(name, **fields) for name, fields in (listed or {}).items()}
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise UsageError(f"cannot use {path}: {' '.join(str(error).split())}") from error
    except (AttributeError, TypeError) as error:
        raise UsageError(
            f"cannot use {path}: write each entry as NAME: {{url: ..., hash: ...}}; "
            "the only other keys are filename and unpack"
        ) from error


def _look_up(name: str, folder: Path) -> _File:
    files = _catalogue(folder)
    require(name in files, f"no data file is named {name!r}; {suggest(name, files)}")
    return files[name]


def _obtain(file: _File, folder: Path, keep: bool = False) -> _Copy:
    if copy := _find(file, folder, keep):  # no lock, so that a read-only folder works
        return copy
    target = folder / file.filename
    with _locked(target, f"download {file.url} to {file.filename}"):
        # Another process may have downloaded it while this one waited.
        return _find(file, folder, keep) or _download(file, target, keep)


def _find(file: _File, folder: Path, keep: bool) -> _Copy | None:
    for path in file.places(folder):
        try:
            found, content = _hash(file, path, keep)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            raise UsageError(f"cannot read {path}: {error.strerror}; choose another --data.root") from error
        require(
            found == file.hash,
            f"{path} has hash {found}, not {file.hash}, and was left as it is; "
            "move it away to get a fresh copy, or choose another --data.root",
        )
        return _Copy(path, content)
    return None


def _hash(file: _File, path: Path, keep: bool) -> tuple[str, bytearray]:
    digest, content = hashlib.new(file.hash.partition(":")[0]), bytearray()
    for chunk in file.chunks(path):
        digest.update(chunk)
        if keep:
            content += chunk
    return f"{digest.name}:{digest.hexdigest()}", content


@contextlib.contextmanager
def _locked(path: Path, purpose: str) -> Iterator[None]:
    with contextlib.ExitStack() as held:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            held.enter_context(FileLock(path.with_name(f".{path.name}.lock")))
        except OSError as error:
            raise UsageError(
                f"cannot write in {path.parent} to {purpose}: {error.strerror}; choose a writable --data.root"
            ) from error
        yield


class _DownloadError(Exception):
    def __init__(self, reason: str, *, worth_retrying: bool = True) -> None:
        super().__init__(reason)
        self.worth_retrying = worth_retrying


def _download(file: _File, target: Path, keep: bool) -> _Copy:
    for pause in _PAUSES:
        time.sleep(pause)
        try:
            with replacing(target) as scratch:
                with scratch.open("wb") as stream:
                    stream.writelines(_receive(file))
                found, content = _hash(file, scratch, keep)
                if found != file.hash:
                    raise _DownloadError(f"the server's file has hash {found}, not {file.hash}")
            return _Copy(target, content)
        except _DownloadError as error:
            failure = error
            if not error.worth_retrying:
                break
    raise UsageError(
        f"cannot download {file.filename} ({failure}); "
        f"get it from {file.url} and save it as {target}{file.other_source}"
    ) from failure


def _receive(file: _File) -> Iterator[bytes]:
    import requests
    from tqdm import tqdm
    from urllib3.exceptions import HTTPError, MaxRetryError

    try:
        headers = {"Accept-Encoding": "identity"}
        with requests.get(file.url, headers=headers, stream=True, timeout=_TIMEOUTS) as response:
            if not response.ok:
                status = response.status_code
                raise _DownloadError(f"HTTP {status}", worth_retrying=status >= 500 or status in (408, 429))
            length = response.headers.get("Content-Length", "")
            total = int(length) if length.isdecimal() else None
            with tqdm(desc=file.filename, total=total, unit="B", unit_scale=True, disable=None) as bar:
                # Some servers label a .gz file as gzip-encoded, and its hash is of the file as it is.
                for chunk in response.raw.stream(_CHUNK, decode_content=not file.filename.endswith("gz")):
                    bar.update(len(chunk))
                    yield chunk
    except requests.exceptions.SSLError as error:
        raise _DownloadError("no trusted TLS connection", worth_retrying=False) from error
    except (ValueError, requests.TooManyRedirects) as error:
        raise _DownloadError("a bad URL or redirect", worth_retrying=False) from error
    except (requests.RequestException, HTTPError) as error:
        # requests wraps a failure to connect at all in MaxRetryError. Someone offline should hear at once.
        if error.args and isinstance(error.args[0], MaxRetryError):
            raise _DownloadError("cannot reach the server", worth_retrying=False) from error
        raise _DownloadError("the transfer broke off") from error
