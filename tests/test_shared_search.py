"""Several workers against a real PostgreSQL on loopback."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import optuna
import pandas as pd
import pytest
from processes import Command

from lit_d2l.selection.search_settings import without_password

PASSWORD = "s3cret-word"
SEARCH = "tune --config polynomial --search.prune false --early_stopping null --search.sampler random"


@pytest.fixture(scope="module")
def url():
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)
    if programs is None:
        pytest.skip("PostgreSQL is not installed")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        user = "postgres" if os.getuid() == 0 else None  # the server refuses to run as root

        def run(program, *args):
            subprocess.run([programs / program, "-D", "data", *args], cwd=folder, user=user, check=True)

        if user:
            shutil.chown(folder, user)
        Path(folder, "password").write_text(PASSWORD)
        run("initdb", "-U", "tuner", "--pwfile", "password", "--auth", "scram-sha-256", "--no-sync")
        run("pg_ctl", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k {folder} -F", "start")
        try:
            yield f"postgresql://tuner:{PASSWORD}@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "-m", "immediate", "stop")


def stored_trials(url):
    storage = optuna.storages.RDBStorage(url.replace("postgresql:", "postgresql+psycopg:"))
    name = optuna.get_all_study_names(storage)[-1]
    return optuna.load_study(study_name=name, storage=storage).trials


def test_two_workers_share_a_search_and_a_killed_ones_trials_are_run_again(cli, metrics, url):
    search = f"{SEARCH} --search.trials 12 --trainer.max_epochs 300"
    shared = f"{search} --search.storage {url} --search.grace_seconds 6"
    victim = Command(f"{shared} --out victim", "victim.txt")
    victim.wait_until(lambda: "epoch" in victim.output)
    victim.send(signal.SIGKILL)
    workers = [Command(f"{shared} --out {name}", f"{name}.txt") for name in "ab"]
    assert [worker.status() for worker in workers] == [0, 0], [worker.output for worker in workers]
    assert all("trials " in worker.output for worker in workers)

    cli(f"{search} --out alone")
    for name in "ab":
        pd.testing.assert_frame_equal(
            pd.read_csv(f"{name}/trials.csv"), pd.read_csv("alone/trials.csv"), rtol=1e-3
        )
        assert metrics(name)["val/mse"] == pytest.approx(metrics("alone")["val/mse"], rel=1e-3)
    trials = stored_trials(url)
    assert trials[0].state.name == "FAIL"
    assert sorted(t.user_attrs["record"]["trial"] for t in trials if t.state.name != "FAIL") == list(
        range(12)
    )
    assert not [
        path for path in Path().rglob("*") if path.is_file() and PASSWORD.encode() in path.read_bytes()
    ]


def test_a_wrong_password_gives_one_line_without_it(cli, url):
    wrong = f"{SEARCH} --search.storage {url.replace(PASSWORD, 'other-word')}"
    (line,) = cli(wrong, status=2).err.splitlines()
    assert "authentication failed" in line
    assert "other-word" not in line + cli(f"{wrong} --print_config").out


@pytest.mark.parametrize(
    "given",
    ["postgresql://me:pa:s/s@host/db", "postgresql://me@host/db?password=x", "postgresql://me@host/db"],
)
def test_a_url_is_written_down_without_its_password(given):
    assert without_password(given) == "postgresql://me@host/db"
