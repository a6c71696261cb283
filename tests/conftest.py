import functools
import gc
import json
import os
import shlex
from dataclasses import dataclass
from pathlib import Path

import pytest

# Tiny models gain nothing from threads, and the test workers would fight over the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# A full collection walks all of torch and every earlier test's results.
gc.set_threshold(50_000, 20, 100)
if os.environ.get("LIT_D2L_DATA"):
    os.environ["LIT_D2L_DATA"] = str(Path(os.environ["LIT_D2L_DATA"]).absolute())


@pytest.fixture(autouse=True, scope="session")
def plugins_sought_once():
    """Each Trainer reads every installed package's entry points, and the tests make thousands."""
    from lightning.fabric.utilities import registry

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(registry, "entry_points", functools.cache(registry.entry_points))
        yield


@pytest.fixture(autouse=True)
def no_seed_left_behind():
    yield
    for name in ("PL_GLOBAL_SEED", "PL_SEED_WORKERS"):
        os.environ.pop(name, None)


@dataclass
class Finished:
    status: int
    out: str
    err: str


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs the real command line in an empty folder, and checks its exit status."""
    from lit_d2l.cli.main import main

    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        capsys.readouterr()
        code = 0
        try:
            main(shlex.split(line))
        except SystemExit as stop:
            code = stop.code or 0
        finished = Finished(code, *capsys.readouterr())
        assert code == status, finished.err
        return finished

    return run


@pytest.fixture
def metrics():
    """Reads a run folder's metrics.json."""
    return lambda folder: json.loads((Path(folder) / "metrics.json").read_text())


@pytest.fixture
def real_file():
    """Finds a file in $LIT_D2L_DATA, or skips the test."""

    def find(name):
        path = Path(os.environ.get("LIT_D2L_DATA", "missing")) / name
        if not path.is_file():
            pytest.skip(f"$LIT_D2L_DATA lacks {name}")
        return path

    return find


@pytest.fixture
def fashion_mnist():
    """Skips the test unless the images are at hand, since tests download nothing."""
    from lit_d2l.data import hub

    folders = (hub.DEBIAN_FASHION_MNIST, hub.data_folder(), hub.data_folder() / "FashionMNIST" / "raw")
    if not any(next(folder.glob("train-images-idx3-ubyte*"), None) for folder in folders):
        pytest.skip("Fashion-MNIST is not installed")
