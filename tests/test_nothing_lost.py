"""Damage, full disks and interruptions cost time, and never change a result."""

import errno
import itertools
import json
import random
import shutil
from functools import partial
from pathlib import Path

import pytest
import torch
from own import Net, line
from samples import prices

import lit_d2l
from lit_d2l import UsageError
from lit_d2l.report import page
from lit_d2l.runs import reporting
from lit_d2l.storage.checkpoints import read_checkpoint
from lit_d2l.storage.journal import Journal

FORMAT_1 = Path(__file__).with_name("formats") / "1"
RATES = {"model.lr": [1e-5, 1e-4, 0.02, 0.05, 0.1], "model.hidden": [5, 19]}


def epochs(count, **flags):
    return {"max_epochs": count, "enable_progress_bar": False, **flags}


def table_search(out):
    """It closes with a blend, and delivers a refit."""
    data = lit_d2l.TableDataModule(prices(80), "price", ramps=2)
    model = lit_d2l.TableModel(2, width=4)
    return lit_d2l.tune(model, data, trials=3, folds=2, trainer=epochs(2, logger=False), out=out)


RUNS = {
    "fit": partial(lit_d2l.fit, Net, line(40), trainer=epochs(2)),
    "cv": partial(lit_d2l.cross_validate, Net, line(40), 2, stack=False, trainer=epochs(1)),
    "tune": partial(
        lit_d2l.tune, Net, line(40), RATES, sampler="grid", folds=2, trainer=epochs(4, logger=False)
    ),
    "lone tune": partial(
        lit_d2l.tune, Net, line(40), RATES, trials=2, folds=2, stack=False, trainer=epochs(1, logger=False)
    ),
    "table tune": table_search,
    "study": partial(lit_d2l.curve_study, Net, line(40), "model.hidden", [2, 3], folds=2, trainer=epochs(1)),
}


def plain(value):
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value.numpy().tobytes() if isinstance(value, torch.Tensor) else repr(value)


def timeless(metrics):
    board = [{**row, "seconds": 0} for row in metrics.get("leaderboard", [])]
    return {**metrics, "seconds": 0, "leaderboard": board}


def results(folder):
    """Every file's name, and all that the user reads in them."""
    found = {}
    for path in folder.rglob("*"):
        name = path.relative_to(folder).as_posix().partition(".tfevents")[0]
        name = "stacks" if name.startswith("stacks") else name
        found[name] = path.read_bytes() if path.suffix in (".csv", ".yaml") else None
        if path.name == "model.ckpt":
            found[name] = plain(read_checkpoint(path))
    return {**found, "metrics.json": timeless(json.loads((folder / "metrics.json").read_bytes()))}


@pytest.fixture
def eager(monkeypatch):
    """Saves after every epoch, and draws no plots, which would take most of the time."""
    monkeypatch.setattr(Journal, "is_due", lambda journal: journal.writable)
    monkeypatch.setattr(reporting, "write_report", lambda path, *_: page.write_file(path, ""))
    monkeypatch.setattr(page, "drawn", lambda _: "")
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)


def fill_disk(monkeypatch, after):
    opened, writes = Path.open, itertools.count()

    def open_or_fail(path, mode="r", *args, **kwargs):
        if mode[0] in "wa" and next(writes) >= after:
            raise OSError(errno.ENOSPC, "No space left on device")
        return opened(path, mode, *args, **kwargs)

    monkeypatch.setattr(Path, "open", open_or_fail)


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=pytest.mark.long) if n.endswith(" tune") else n for n in RUNS]
)
def test_the_same_command_goes_on_after_any_write_has_failed(tmp_path, monkeypatch, eager, name):
    RUNS[name](out=tmp_path / "whole")
    whole = results(tmp_path / "whole")
    for writes in itertools.count(step=3 if name == "table tune" else 1):  # which grows many trees each time
        out = tmp_path / str(writes)
        with monkeypatch.context() as patch:
            fill_disk(patch, writes)
            try:
                RUNS[name](out=out)
                break
            except UsageError as error:
                assert "No space left" in str(error)
        RUNS[name](out=out)
        assert results(out) == whole, f"after {writes} writes"
    assert writes > 6
    assert "tune" not in name or "stacks" not in whole


def test_an_extension_goes_on_after_any_write_has_failed(tmp_path, monkeypatch, eager):
    longer = partial(RUNS["cv"], trainer=epochs(2, logger=False))
    longer(out=tmp_path / "whole")
    longer(out=tmp_path / "short", trainer=epochs(1, logger=False))
    for writes in range(7):
        out = shutil.copytree(tmp_path / "short", tmp_path / str(writes))
        with monkeypatch.context() as patch, pytest.raises(UsageError, match="No space left"):
            fill_disk(patch, writes)
            longer(out=out)
        longer(out=out)
        assert results(out) == results(tmp_path / "whole")


@pytest.mark.parametrize("name", ["tune", "lone tune", "table tune"])
def test_a_finished_search_gives_its_result_again_without_training(tmp_path, monkeypatch, eager, name):
    first = RUNS[name](out=tmp_path)
    monkeypatch.setattr("lit_d2l.learners.tracker.Tracker.end_epoch", None)
    again = RUNS[name](out=tmp_path)
    assert plain(again.metrics) == plain(first.metrics)
    assert plain(again.model.state_dict()) == plain(first.model.state_dict())


def overwritten(content, chance):
    size = chance.choice([1, 4, 512])
    # Half of them in the archive's index, which has no checksum of its own.
    start = chance.randrange(chance.choice([0, content.index(b"PK\1\2")]), len(content))
    patch = chance.choice([chance.randbytes(size), bytes(size), b"\x10" * size])
    return (content[:start] + patch + content[start + size :])[: len(content)]


@pytest.mark.parametrize("source", ["model.ckpt", "last.ckpt", FORMAT_1 / "own" / "model.ckpt"], ids=str)
def test_damage_anywhere_is_refused_or_changes_nothing(tmp_path, eager, source):
    with torch.utils.serialization.config.patch("save.compute_crc32", False):
        RUNS["fit"](out=tmp_path)
    content, whole = (tmp_path / source).read_bytes(), plain(read_checkpoint(tmp_path / source))
    chance, refused = random.Random(0), 0
    for _ in range(400):
        (tmp_path / "bad.ckpt").write_bytes(overwritten(content, chance))
        try:
            assert plain(read_checkpoint(tmp_path / "bad.ckpt")) == whole
        except UsageError as error:
            refused += "is damaged" in str(error)
    assert refused > 200


def test_a_built_in_module_refuses_damage_in_load_from_checkpoint(tmp_path):
    path, content = tmp_path / "model.ckpt", (FORMAT_1 / "classifier/model.ckpt").read_bytes()
    path.write_bytes(content[: len(content) // 2] + b"\x10" * 512 + content[len(content) // 2 + 512 :])
    with pytest.raises(UsageError, match="damaged"):
        lit_d2l.TableModel.load_from_checkpoint(path)


def test_format_1_opens_where_torch_was_told_to_write_no_checksums(tmp_path):
    with torch.utils.serialization.config.patch("save.compute_crc32", False):
        torch.save(torch.load(FORMAT_1 / "model.ckpt"), tmp_path / "model.ckpt")
    assert plain(read_checkpoint(tmp_path / "model.ckpt")) == plain(read_checkpoint(FORMAT_1 / "model.ckpt"))


@pytest.mark.parametrize("name", ["cv", "tune"])
def test_a_damaged_part_of_a_run_is_named_and_trains_again_once_deleted(tmp_path, monkeypatch, eager, name):
    def save_and_stop(journal, save=Journal.save):
        save(journal)
        if (journal.folder / "stacks").exists():
            raise KeyboardInterrupt

    RUNS[name](out=tmp_path / "whole")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Journal, "save", save_and_stop)
        RUNS[name](out=tmp_path / "cut")
    for n, pattern in enumerate(["last.ckpt", "stacks/*"]):
        out = shutil.copytree(tmp_path / "cut", tmp_path / str(n))
        (path,) = out.glob(pattern)
        content = path.read_bytes()
        path.write_bytes(content[:200] + bytes(64) + content[264:])
        before = {file: file.read_bytes() for file in out.rglob("*.ckpt")}
        with pytest.raises(UsageError, match=f"{path.name} is damaged"):
            RUNS[name](out=out)
        assert before == {file: file.read_bytes() for file in before}
        path.unlink()
        if name == "cv":  # whose other folds are kept, and so are of no use to another module
            with pytest.raises(UsageError, match="was run with model"):
                lit_d2l.cross_validate(Net(lr=1), line(40), 2, stack=False, trainer=epochs(1), out=out)
        RUNS[name](out=out)
        assert results(out) == results(tmp_path / "whole")
