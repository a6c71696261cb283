"""lit-d2l beside its peers on the same work. Each run is a fresh process, and the contestants take turns.

    python benchmarks/speed.py [--device cuda] [--repeats 3] [--only house ...]

Ours is the `seconds` of metrics.json, with logging and checkpoints on, and early stopping and pruning off.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

PEERS = ("tight", "loader", "skorch", "lightning")
#: The scores of each workload that show it to have been done in full. Seeds and folds differ, so scores do.
AGREED = {
    "polynomial": (0.007, 0.06),
    "weight_decay": (0.1, 0.4),
    "house": (0.15, 0.19),
    "dropout": (0.83, 0.9),
}


@dataclass(frozen=True)
class Case:
    """A command of ours, which does `times` the peers' `workload`."""

    name: str
    command: str
    workload: str
    times: int = 1


CASES = [
    Case("cv house", "cv --config house", "house"),
    Case(
        "tune house, 64 trials", "tune --config house --search.sampler random --search.trials 64", "house", 64
    ),
    Case("fit dropout", "fit --config dropout", "dropout"),
    Case("fit dropout, bf16", "fit --config dropout --trainer.precision bf16-mixed", "dropout"),
    Case("fit fashion_fast", "fit --config fashion_fast", "dropout"),
    Case("fit polynomial", "fit --config polynomial", "polynomial"),
    Case("fit weight_decay", "fit --config weight_decay", "weight_decay"),
    Case(
        "study bias_variance, 100 resamples",
        "study bias_variance --config polynomial --study.values [4] --study.resamples 100",
        "polynomial",
        100,
    ),
]


def output_of(*words: str) -> str:
    finished = subprocess.run([sys.executable, *words], capture_output=True, text=True)
    if finished.returncode:
        sys.exit(finished.stderr)
    return finished.stdout


def run_ours(case: Case, device: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as out:
        flags = [
            "--early_stopping=null",
            "--search.prune=false",
            f"--trainer.accelerator={device}",
            f"--out={out}",
        ]
        output_of("-m", "lit_d2l", *case.command.split(), *flags)
        metrics = json.loads(Path(out, "metrics.json").read_text())
        scores = pd.read_csv(Path(out, "study.csv")).iloc[0] if "study" in metrics else metrics
    return {"seconds": metrics["seconds"], "score": scores[metrics["metric"]]}


def run_peer(peer: str, workload: str, device: str) -> dict[str, float]:
    script = Path(__file__).with_name("speed_peers.py")
    return json.loads(output_of(str(script), peer, workload, device).splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--repeats", type=int, default=3, help="the table shows medians")
    parser.add_argument("--only", nargs="+", choices=AGREED, default=list(AGREED), help="workloads")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    args = parser.parse_args()
    cases, runs = [case for case in CASES if case.workload in args.only], defaultdict(list)
    for _ in range(args.repeats):
        for workload in args.only:
            for peer in args.peers:
                runs[workload, peer].append(run_peer(peer, workload, args.device))
            for case in (case for case in cases if case.workload == workload):
                runs[workload, case.name].append(run_ours(case, args.device))
    medians = pd.DataFrame({key: pd.DataFrame(each).median() for key, each in runs.items()}).T
    print(medians.to_string(float_format="{:.4g}".format), end="\n\n")

    seconds = medians["seconds"]
    ratios = {
        case.name: {
            peer: case.times * seconds[case.workload, peer] / seconds[case.workload, case.name]
            for peer in args.peers
        }
        for case in cases
    }
    print("Their seconds over ours:\n" + pd.DataFrame(ratios).T.to_string(float_format="{:.2f}".format))
    for (workload, name), score in medians["score"].items():
        low, high = AGREED[workload]
        is_another_job = name.startswith(("tune", "fit fashion_fast"))  # which may do better
        if not (low <= score <= high or (is_another_job and (score < low) == (workload == "house"))):
            sys.exit(f"{name} scored {score:.4g} on {workload}, outside {low} to {high}")


if __name__ == "__main__":
    main()
