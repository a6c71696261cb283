import os
import random
import signal
import time
from pathlib import Path

import pytest
import torch
from processes import Command
from samples import PRICES, prices
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

XOR = "--config xor --model.dropout 0.2 --model.optimizer adam --model.lr 0.003 --model.batch_norm true"
COMMANDS = {
    "fit": f"fit {XOR} --model.schedule cosine --trainer.max_epochs 700 --early_stopping.patience 500",
    "cv": f"cv {XOR} --cv.folds 3 --cv.final refit --trainer.max_epochs 250 --early_stopping.patience 150",
    "own": "cv --model own.Net --data own.Lines --model.dropout 0.1 --cv.folds 2 --trainer.max_epochs 150",
    "tune": f"tune {XOR} --cv.folds 2 --search.trials 24 --trainer.max_epochs 120 --early_stopping null",
}
#: Runs of each command that are killed until they finish. LIT_D2L_KILLED_RUNS asks for more.
KILLED_RUNS = int(os.environ.get("LIT_D2L_KILLED_RUNS", "1"))


def outcome(folder, metrics):
    checkpoint = torch.load(f"{folder}/model.ckpt", weights_only=True)
    states = [fold["state_dict"] for fold in checkpoint["folds"]]
    curves = {}
    for file in Path(folder).rglob("events.out.*"):
        events = EventAccumulator(str(file.parent), {"scalars": 0}).Reload()
        for tag in events.Tags()["scalars"]:
            curves[str(file.parent.relative_to(folder)), tag] = [
                (e.step, e.value) for e in events.Scalars(tag)
            ]
    weights = [{name: tensor.tolist() for name, tensor in state.items()} for state in states]
    tables = {file.name: file.read_bytes() for file in Path(folder).glob("*.csv")}
    return {**metrics(folder), "seconds": 0}, weights, curves, tables


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=pytest.mark.long) if n in ("fit", "tune") else n for n in COMMANDS]
)
def test_a_run_killed_at_random_moments_ends_as_an_unbroken_one(cli, metrics, name):
    line, chance, kills = COMMANDS[name], random.Random(0), 0
    cli(f"{line} --out whole")
    for run in range(KILLED_RUNS):
        wait = min(1.2, metrics("whole")["seconds"] / 2)
        while True:
            command = Command(f"{line} --out run{run}")
            if (status := command.status(chance.uniform(0.5, 1.5) * wait)) is not None:
                break
            command.send(signal.SIGKILL)
            command.status()
            kills, wait = kills + 1, wait * 1.15  # so that a slow machine finishes too
        assert status == 0, command.output
        assert outcome(f"run{run}", metrics) == outcome("whole", metrics)
    print(f"{kills} kills")
    assert kills


@pytest.mark.parametrize("sent", [signal.SIGINT, pytest.param(signal.SIGTERM, marks=pytest.mark.long)])
def test_an_interrupted_fit_fails_and_goes_on_from_its_checkpoint(cli, metrics, sent):
    command = Command(f"{COMMANDS['fit']} --out run")
    command.wait_until(Path("run/last.ckpt").exists)
    command.send(sent)
    assert command.status() == 128 + sent
    assert "Traceback" not in command.output
    assert not Path("run/metrics.json").exists()
    cli("fit --ckpt_path run/last.ckpt")
    cli(f"{COMMANDS['fit']} --out whole")
    assert outcome("run", metrics) == outcome("whole", metrics)


@pytest.mark.parametrize("command", ["fit", "cv"])
def test_more_epochs_extend_a_finished_run(cli, metrics, command):
    for epochs, out in [(5, "run"), (9, "run"), (9, "whole")]:
        cli(f"{command} {XOR} --trainer.max_epochs {epochs} --out {out}")
    assert outcome("run", metrics) == outcome("whole", metrics)


@pytest.mark.parametrize("flags", ["", "--cv.stack false --cv.folds 2"])
def test_a_finished_run_is_left_as_it_is_and_other_settings_or_data_are_refused(cli, flags):
    prices(60).to_csv("train.csv", index=False)
    line = f"cv {PRICES} {flags} --trainer.max_epochs 2 --out run"
    first = cli(line).out
    files = {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}
    assert cli(line).out == first
    assert "model.lr None, not 0.5" in cli(f"{line} --model.lr 0.5", status=2).err
    assert "holds a run of cv" in cli(f"fit {PRICES} --trainer.max_epochs 2 --out run", status=2).err
    prices(60, seed=1).to_csv("train.csv", index=False)
    assert "data has changed" in cli(line, status=2).err
    assert files == {path: path.read_bytes() for path in files}


def test_a_full_disk_leaves_the_last_good_checkpoint(cli, metrics):
    cli(f"fit {XOR} --trainer.max_epochs 3 --out run")
    saved = Path("run/last.ckpt").read_bytes()
    command = Command(f"fit {XOR} --trainer.max_epochs 6 --out run", largest_file=len(saved) // 2)
    assert command.status() == 2
    assert "cannot write" in command.output.splitlines()[-1]
    assert Path("run/last.ckpt").read_bytes() == saved
    cli(f"fit {XOR} --trainer.max_epochs 6 --out run")
    assert metrics("run")["epochs"] == 6


def test_a_read_only_folder_is_named(cli):
    Path("locked").mkdir(0o555)
    command = Command(f"fit {XOR} --out locked/run", unprivileged=True)
    assert command.status() == 2
    assert "cannot write locked/run" in command.output


def test_two_runs_never_share_a_folder(cli):
    first = Command(f"fit {XOR} --trainer.max_epochs 100000 --early_stopping null --out run")
    first.wait_until(Path("run/config.yaml").exists)
    assert "another run is using" in cli(f"fit {XOR} --out run", status=2).err
    first.send(signal.SIGKILL)
    time.sleep(1 - time.time() % 1)  # so that both start within one second
    both = [Command(f"fit {XOR} --trainer.max_epochs 1", log=f"{n}.txt") for n in range(2)]
    assert [command.status() for command in both] == [0, 0]
    assert len(list(Path("runs").iterdir())) == 2
