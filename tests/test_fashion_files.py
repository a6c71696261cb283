import gzip
import shutil

import numpy as np
import pytest

from lit_d2l.data import hub
from lit_d2l.data.fashion_files import read_fashion_mnist
from lit_d2l.errors import UsageError

DEBIAN = hub.DEBIAN_FASHION_MNIST
needs_fashion_mnist = pytest.mark.skipif(not DEBIAN.is_dir(), reason="needs Debian's dataset-fashion-mnist")


@pytest.fixture(autouse=True)
def no_downloads(monkeypatch):
    monkeypatch.setattr(hub, "_receive", lambda file: pytest.fail(f"tried to download {file.filename}"))


@needs_fashion_mnist
@pytest.mark.parametrize(("split", "rows", "mean"), [("train", 60_000, 72.94), ("test", 10_000, 73.15)])
def test_debians_copy_is_read_in_place(tmp_path, split, rows, mean):
    images, labels = read_fashion_mnist(split, tmp_path)
    assert (images.shape, images.dtype, labels.dtype) == ((rows, 28, 28), np.uint8, np.int64)
    assert images.flags.writeable and labels.flags.writeable
    assert images.mean() == pytest.approx(mean, abs=0.01)
    assert np.bincount(labels).tolist() == [rows // 10] * 10
    assert not any(tmp_path.iterdir())


@needs_fashion_mnist
@pytest.mark.parametrize("subfolder", ["", "FashionMNIST/raw"])
@pytest.mark.parametrize("packed", [True, False])
def test_every_layout_gives_the_same_arrays(monkeypatch, tmp_path, subfolder, packed):
    expected = read_fashion_mnist("test", tmp_path)
    monkeypatch.setattr(hub, "DEBIAN_FASHION_MNIST", tmp_path / "absent")
    (folder := tmp_path / subfolder).mkdir(parents=True, exist_ok=True)
    for source in DEBIAN.glob("t10k-*.gz"):
        if packed:
            shutil.copy(source, folder)
        else:
            (folder / source.stem).write_bytes(gzip.decompress(source.read_bytes()))
            (tmp_path / source.name).write_bytes(b"never read: the unpacked file is preferred")
    assert all(map(np.array_equal, read_fashion_mnist("test", tmp_path), expected))


def test_a_wrong_file_is_reported_rather_than_passed_over(tmp_path):
    (tmp_path / "t10k-images-idx3-ubyte").write_bytes(b"digits, not clothes")
    with pytest.raises(UsageError, match="t10k-images-idx3-ubyte has hash"):
        read_fashion_mnist("test", tmp_path)


def test_an_unknown_split_is_refused(tmp_path):
    with pytest.raises(UsageError, match="'train' or 'test'"):
        read_fashion_mnist("val", tmp_path)
