import dataclasses
import gzip
import hashlib
import io
import os
import socket
import stat
import subprocess
import sys
import tarfile
import threading
import time
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import yaml

from lit_d2l.data import archives, hub
from lit_d2l.errors import UsageError

BODY = b"a,b\n1,2\n" * 100


def sha256(content):
    return "sha256:" + hashlib.sha256(content).hexdigest()


class Handler(BaseHTTPRequestHandler):
    """Plays the server's faults, one a request, and then serves its body."""

    def do_GET(self):
        self.server.requests += 1
        fault = self.server.faults.pop(0) if self.server.faults else None
        body = b"something else" if fault == "wrong" else self.server.body
        if fault == "slow":
            time.sleep(0.3)
        if fault == "hang up":
            return
        self.send_response(fault if isinstance(fault, int) else 200)
        self.send_header("Content-Length", str(len(body)))
        if fault == "labelled gzip":
            self.send_header("Content-Encoding", "gzip")
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if fault == "truncated" else body)

    def log_message(self, *args):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.body, server.faults, server.requests = BODY, [], 0
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    """Point every shipped file at a port that is reserved and closed, and hide Debian's copy."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{reserved.getsockname()[1]}"
        for name in list(hub._SHIPPED):
            ship(monkeypatch, name, url=f"{url}/{name}")
        monkeypatch.setattr(hub, "DEBIAN_FASHION_MNIST", tmp_path / "debian")
        monkeypatch.setattr(hub, "_registered", {})
        monkeypatch.setattr(hub, "_PAUSES", (0, 0, 0))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield url


def ship(monkeypatch, name, **changes):
    monkeypatch.setitem(hub._SHIPPED, name, dataclasses.replace(hub._SHIPPED[name], **changes))


def offer(server, filename="table.csv", body=BODY, **options):
    server.body = body
    hub.register("table", f"{server.url}/{filename}", sha256(body), **options)


def refusal(function, *args, **kwargs):
    with pytest.raises(UsageError) as caught:
        function(*args, **kwargs)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def contents(folder):
    return sorted(path.name for path in folder.rglob("*") if path.suffix != ".lock")


def zipped(files, mode=stat.S_IFREG):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            info = zipfile.ZipInfo(name)
            info.external_attr = mode << 16
            archive.writestr(info, content)
    return buffer.getvalue()


def tarred(files, kind=tarfile.REGTYPE, mode="w:gz"):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode=mode) as archive:
        for name, content in files.items():
            info = tarfile.TarInfo(name)
            info.type, info.size, info.linkname = kind, len(content), ".."
            archive.addfile(info, io.BytesIO(content))
    return buffer.getvalue()


def tar_header(size, kind):
    info = tarfile.TarInfo("huge")
    info.size, info.type = size, kind
    return info.tobuf(tarfile.GNU_FORMAT)


def test_a_file_is_downloaded_once(server, tmp_path):
    offer(server, "my%20table.csv?version=2")
    assert hub.fetch("table", tmp_path) == hub.fetch("table", str(tmp_path)) == tmp_path / "my table.csv"
    assert hub.read("table", tmp_path) == BODY
    assert server.requests == 1


def test_the_folder_is_root_then_the_variable_then_the_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("LIT_D2L_DATA", str(tmp_path))
    assert hub.data_folder(tmp_path / "root") == tmp_path / "root"
    assert hub.data_folder() == tmp_path
    monkeypatch.setenv("LIT_D2L_DATA", "")
    assert "lit-d2l" in hub.data_folder().parts


@pytest.mark.parametrize("fault", [503, 429, "hang up", "truncated", "wrong"])
def test_a_passing_fault_is_retried(server, tmp_path, fault):
    offer(server)
    server.faults = [fault, fault]
    assert hub.read("table", tmp_path) == BODY
    assert contents(tmp_path) == ["table.csv"]


@pytest.mark.parametrize(
    ("fault", "requests", "reason"),
    [(404, 1, "HTTP 404"), (500, 3, "HTTP 500"), ("truncated", 3, "broke off"), ("wrong", 3, "has hash")],
)
def test_a_lasting_fault_leaves_no_file(server, tmp_path, fault, requests, reason):
    offer(server)
    server.faults = [fault] * 9
    assert reason in refusal(hub.fetch, "table", tmp_path)
    assert (server.requests, contents(tmp_path)) == (requests, [])


def test_a_silent_server_is_given_up_on(server, tmp_path, monkeypatch):
    monkeypatch.setattr(hub, "_TIMEOUTS", (4, 0.02))
    offer(server)
    server.faults = ["slow"] * 3
    server.handle_error = lambda *args: None  # its late answer meets a closed connection
    assert "broke off" in refusal(hub.fetch, "table", tmp_path)


def test_a_gz_file_labelled_as_encoded_stays_packed(server, tmp_path):
    offer(server, "table.csv.gz", gzip.compress(BODY))
    server.faults = ["labelled gzip"]
    assert hub.fetch("table", tmp_path).read_bytes() == server.body


@pytest.mark.parametrize(
    ("name", "ending"),
    [
        ("kaggle_house_train", "kaggle_house_pred_train.csv"),
        ("fashion_mnist_test_labels", "t10k-labels-idx1-ubyte.gz, or install Debian's package dataset-"),
    ],
)
def test_no_network_says_at_once_what_to_put_where(offline, tmp_path, monkeypatch, name, ending):
    monkeypatch.setattr(hub, "_PAUSES", (0, 20))
    started = time.monotonic()
    message = refusal(hub.fetch, name, tmp_path)
    assert time.monotonic() - started < 10
    assert f"get it from {offline}/{name} and save it as {tmp_path / ending}" in message


def test_a_file_with_another_hash_is_left_alone(server, tmp_path):
    offer(server)
    (own := tmp_path / "table.csv").write_bytes(b"mine")
    assert f"{own} has hash {sha256(b'mine')}" in refusal(hub.fetch, "table", tmp_path)
    assert (own.read_bytes(), server.requests) == (b"mine", 0)


@pytest.mark.parametrize("copy", [BODY.replace(b"\n", b"\r\n"), BODY.replace(b"\n", b"\r"), BODY[:-1]])
def test_a_house_file_may_have_other_line_ends(monkeypatch, tmp_path, copy):
    ship(monkeypatch, "kaggle_house_train", hash=sha256(BODY))
    (path := tmp_path / "kaggle_house_pred_train.csv").write_bytes(copy)
    assert hub.fetch("kaggle_house_train", tmp_path).read_bytes() == copy
    path.write_bytes(copy.replace(b"2", b"3", 1))
    assert "left as it is" in refusal(hub.fetch, "kaggle_house_train", tmp_path)


@pytest.mark.parametrize("split", ["train", "test"])
def test_the_real_house_files_pass(split):
    if not (path := hub.data_folder() / f"kaggle_house_pred_{split}.csv").exists():
        pytest.skip("the house files are not in the data folder")
    assert hub.fetch(f"kaggle_house_{split}") == path


def test_fashion_mnist_is_checked_by_its_unpacked_bytes(server, monkeypatch, tmp_path):
    ship(monkeypatch, name := "fashion_mnist_test_labels", url=server.url, hash=sha256(BODY))
    server.body = packed = gzip.compress(BODY)
    assert hub.read(name, tmp_path) == BODY
    for broken in packed[:20], packed[:10] + b"\xff" * 30, b"\x1f\x8b" + b"junk" * 9, b"":
        (tmp_path / "t10k-labels-idx1-ubyte.gz").write_bytes(broken)
        assert "left as it is" in refusal(hub.read, name, tmp_path)


@pytest.mark.parametrize("unpack", [False, True])
def test_a_folder_that_holds_the_files_is_not_written_to(server, tmp_path, unpack):
    offer(server, "table.zip", zipped({"a": BODY}), unpack=unpack)
    path = hub.fetch("table", tmp_path)
    (tmp_path / ".table.zip.lock").unlink(missing_ok=True)
    os.utime(tmp_path, (0, 0))  # permissions would not stop root, but any write shows here
    assert hub.fetch("table", tmp_path) == path
    assert tmp_path.stat().st_mtime == 0


def test_a_folder_that_cannot_be_written_is_named(server, tmp_path):
    offer(server)
    (tmp_path / "file").touch()
    assert f"cannot write in {tmp_path / 'file'}" in refusal(hub.fetch, "table", tmp_path / "file")


def test_two_processes_share_one_download(server, tmp_path):
    server.body, server.faults = tarred({"a": BODY}), ["slow"]
    entry = {"url": f"{server.url}/table.tgz", "hash": sha256(server.body), "unpack": True}
    (tmp_path / "hub.yaml").write_text(yaml.safe_dump({"table": entry}))
    script = (
        "import sys; from lit_d2l.data import hub\n"
        "print(sorted({'requests', 'torch'} & set(sys.modules)), flush=True)\n"
        "print(len((hub.fetch('table', input()) / 'a').read_bytes()))"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    workers = [subprocess.Popen([sys.executable, "-c", script], **pipes) for _ in range(2)]
    heavy_imports = [worker.stdout.readline() for worker in workers]
    for worker in workers:  # both are ready: start them together
        print(tmp_path, file=worker.stdin, flush=True)
    assert [worker.communicate(timeout=60)[0] for worker in workers] == [f"{len(BODY)}\n"] * 2
    assert (server.requests, heavy_imports) == (1, ["[]\n"] * 2)


def test_download_gets_everything_that_is_not_there(server, monkeypatch, tmp_path):
    hub.DEBIAN_FASHION_MNIST.mkdir()
    for name, file in list(hub._SHIPPED.items()):
        ship(monkeypatch, name, url=server.url, hash=sha256(BODY))
        if "fashion" in name:
            (hub.DEBIAN_FASHION_MNIST / file.filename).write_bytes(gzip.compress(BODY))
    digest = hashlib.sha1(BODY).hexdigest().upper()
    (tmp_path / "hub.yaml").write_text(f"own: {{url: '{server.url}', hash: 'sha1:{digest}', filename: a}}")
    folders = [path.parent for path in hub.download(root=tmp_path)]
    assert folders == [tmp_path] * 2 + [hub.DEBIAN_FASHION_MNIST] * 4 + [tmp_path]
    assert server.requests == 3


def test_an_unknown_name_gets_a_suggestion_before_any_download(server, tmp_path):
    offer(server)
    assert "did you mean 'table'?" in refusal(hub.download, ["table", "tabel"], tmp_path)
    assert server.requests == 0


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"name": "../up"}, "cannot name"),
        ({"name": "kaggle_house_test"}, "shipped"),
        ({"url": "table.csv"}, "http"),
        ({"hash": "md5:" + "0" * 32}, "sha256:"),
        ({"hash": "sha256:abc"}, "64 hex digits"),
        ({"filename": "../up.csv"}, "plain name"),
        ({"filename": "hub.yaml"}, "plain name"),
    ],
)
def test_a_bad_entry_is_refused(offline, change, reason):
    entry = {"name": "table", "url": f"{offline}/table.csv", "hash": sha256(BODY)}
    assert reason in refusal(hub.register, **entry | change)


@pytest.mark.parametrize("text", ["[a", "- a", "a: b", "a: {url: x}", "a: {url: 1, hash: 2}", "a: {link: x}"])
def test_a_bad_hub_yaml_is_named(tmp_path, text):
    (tmp_path / "hub.yaml").write_text(text)
    assert str(tmp_path / "hub.yaml") in refusal(hub.fetch, "a", tmp_path)


@pytest.mark.parametrize("pack", [zipped, tarred, lambda files: tarred(files, mode="w")])
def test_an_archive_is_unpacked_and_again_when_its_hash_changes(server, tmp_path, pack):
    for version in b"1", b"2":
        files = {"deep/er/a.csv": version, "inner.zip": zipped({"b": b""})}
        offer(server, f"table{version.decode()}", pack(files), unpack=True)
        folder = hub.fetch("table", tmp_path)
        assert {name: (folder / name).read_bytes() for name in files} == files


REFUSED_ARCHIVES = {
    "zip up": (zipped({"fine": b"", "../../out": b"x"}), "would leave"),
    "zip backslash": (zipped({"..\\out": b"x"}), "would leave"),
    "zip link": (zipped({"link": b".."}, stat.S_IFLNK), "is a link"),
    "zip size": (zipped({"a": b"x" * 600, "b": b"x" * 600}), "unpacks to more"),
    "zip cut": (zipped({"a": BODY})[:100], "not a zip"),
    "zip damaged": (zipped({"a": BODY}).replace(b"1,2", b"1,3"), "CRC"),
    "tar up": (tarred({"a/../../../out": b"x"}), "would leave"),
    "tar absolute": (tarred({"/out": b"x"}), "would leave"),
    "tar symlink": (tarred({"link": b""}, tarfile.SYMTYPE), "is a link"),
    "tar hard link": (tarred({"link": b""}, tarfile.LNKTYPE), "is a link"),
    "tar pipe": (tarred({"pipe": b""}, tarfile.FIFOTYPE), "device"),
    "tar size": (tar_header(2**40, tarfile.REGTYPE), "unpacks to more"),
    "tar header": (tar_header(2**40, tarfile.XHDTYPE), "oversized header"),
    "tar entries": (tarred(dict.fromkeys("abcd", b"")), "more than 3 entries"),
    "neither": (BODY, "not a whole zip or tar"),
}


@pytest.mark.parametrize("case", REFUSED_ARCHIVES)
def test_a_bad_archive_leaves_nothing_behind(server, monkeypatch, tmp_path, case):
    monkeypatch.setattr(archives, "MAX_BYTES", 1000)
    monkeypatch.setattr(archives, "MAX_ENTRIES", 3)
    archive, reason = REFUSED_ARCHIVES[case]
    offer(server, "archive", archive, unpack=True)
    assert reason in refusal(hub.fetch, "table", tmp_path / "data")
    assert contents(tmp_path) == ["archive", "data"]
