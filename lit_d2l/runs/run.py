"""A command's work in its run folder: starting or resuming it, and writing its results."""

import contextlib
import json
import math
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from lit_d2l.data.tables import write_csv
from lit_d2l.digests import digest
from lit_d2l.errors import DivergedError, UsageError
from lit_d2l.files import write_file
from lit_d2l.learners.outcome import mean_curves
from lit_d2l.plain_values import describe, flatten
from lit_d2l.recipe import Recipe
from lit_d2l.runs import folders, reporting
from lit_d2l.runs.folders import CONFIG, METRICS, MODEL, OOF, REPORT
from lit_d2l.runs.model_files import StoredModel, write_model
from lit_d2l.runs.resuming import as_begun, check_resumable
from lit_d2l.runs.scored_files import write_scored
from lit_d2l.selection.result import Result
from lit_d2l.storage.checkpoints import read_checkpoint
from lit_d2l.storage.events import EventLog
from lit_d2l.storage.journal import LAST, Journal, remove_stacks


def write_config(path: Path, config: Mapping[str, Any], comment: str = "") -> None:
    write_file(path, folders.MARK + comment + yaml.safe_dump(dict(config), sort_keys=False))


def write_metrics(path: Path, metrics: Mapping[str, Any]) -> None:
    write_file(path, json.dumps(_finite(metrics), indent=2, allow_nan=False) + "\n")


def _finite(value: Any) -> Any:
    """JSON has no NaN."""
    if isinstance(value, Mapping):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


class Run:
    """One command's work. Without a folder, or on a finished run, nothing is written.

    Attributes:
        config: What `config.yaml` holds.
        writes_to: The folder, if this process is to write there.
    """

    def __init__(
        self,
        folder: Path | None,
        command: str,
        recipe: Recipe,
        config: dict[str, Any],
        started: float,
        splitter: Any,
    ) -> None:
        self.journal = Journal(folder, recipe.is_main_process, started)
        recipe = as_begun(recipe, folder, self.journal.state)
        self.folder, self.config, self.recipe = folder, config, recipe
        self.journal.has_folds, self.writes_to = command != "fit", None
        if folder is None:
            return
        details = digest(splitter, recipe.details())
        self.journal.header = {
            "command": command,
            "config": config,
            "data": recipe.data.fingerprint(),
            "details": details,
        }
        if recipe.is_main_process and not (folder / LAST).exists():
            folders.check_unused(folder)
        if self.journal.saved_header is not None:
            is_extended = check_resumable(folder, self.journal.saved_header, self.journal.header)
            if is_extended:
                self.journal.save()  # before any stack outgrows the length that last.ckpt states
            elif self.journal.saved_header.get("finished"):
                self.journal.writable = False
        if self.journal.writable:
            self.writes_to = folder
            folders.remove_partial_files(folder)
            write_config(folder / CONFIG, config)
            if command in ("fit", "cv") and self._logs_events:
                self.journal.events = EventLog(folder, has_sub_runs=command != "fit")

    @property
    def _logs_events(self) -> bool:
        return self.recipe.flags.get("logger") is not False

    @property
    def seconds(self) -> float:
        """The time spent so far; for a run that was already finished, the time that it took."""
        if self.writes_to is not None or (saved := self.journal.saved_header) is None:
            return self.journal.seconds
        return saved.get("reported_seconds", saved["seconds"])

    def deliver(self, result: Result) -> Result:
        """Write a result's files, and mark the run as finished."""
        folder, result.out, data = self.writes_to, self.folder, result.outcome.recipe.data
        if data.task is None and (result.command != "fit" or data.owner is None):  # else it has its own rows
            result.notes += data.scoring_notes
        if folder is not None:
            self.journal.save()  # before any result, so that the same command can always go on
            if result.command != "fit":
                write_csv(folder / OOF, [result.written_oof])
            write_scored(folder, result)
            if self._logs_events:
                self._write_events(folder, result)
            write_model(folder / MODEL, result, self.journal.header)
        elif self.folder is not None and result.command == "tune":
            self._recall_search(self.folder, result)
        result.extras["seconds"] = self.seconds
        self._time_leaderboard(result.extras.get("leaderboard", []))
        reporting.add_diagnosis(result)
        self.finish(
            result.metrics, lambda folder: reporting.write_report(folder / REPORT, result, folder / CONFIG)
        )
        return result

    def _time_leaderboard(self, rows: list[dict[str, Any]]) -> None:
        """A finished run shows the times that its models took, and not those of reading them back."""
        if self.writes_to is None:
            took = (self.journal.saved_header or {}).get("model_seconds", {})
            for row in rows:
                row["seconds"] = took.get(row["model"], row["seconds"])
        self.journal.header["model_seconds"] = {row["model"]: row["seconds"] for row in rows}

    def _recall_search(self, folder: Path, result: Result) -> None:
        """A finished search of format 1 lacks its best trial, which trains again from other weights."""
        if (self.journal.saved_header or {}).get("format") == 1 and (folder / METRICS).exists():
            stored, recipe = json.loads((folder / METRICS).read_bytes()), result.delivered.recipe
            result.scores.mean |= {name: stored[name] for name in result.mean if stored.get(name) is not None}
            result.scores.folds = stored["folds"]
            result.model = (
                StoredModel(folder / MODEL, read_checkpoint(folder / MODEL), recipe)
                .with_own_data()
                .predictor()
            )

    def finish(self, metrics: Mapping[str, Any], write_report: Callable[[Path], None]) -> None:
        if self.writes_to is not None:
            write_metrics(self.writes_to / METRICS, metrics)
            write_report(self.writes_to)
            self.journal.header |= {"finished": True, "reported_seconds": metrics["seconds"]}
            self.journal.save()

    def _write_events(self, folder: Path, result: Result) -> None:
        events = self.journal.events or EventLog(folder, has_sub_runs=True)
        for bags in result.outcome.by_fold():
            events.write_fold(bags[0].split.fold, mean_curves([member.curves for member in bags]))
        events.write_run(result.outcome.curves())
        config = result.outcome.recipe.config()
        settings = dict(
            flatten({"model": config["model"], "data": config["data"], "seed": config["seed_everything"]})
        )
        objective = result.scores.objective
        finals = {
            name: result.mean[name]
            for name in (objective.name, objective.training_name)
            if name in result.mean
        }
        events.write_result(settings, finals)


#: Called once the data is read, before any training.
OnStart = Callable[[Run], None] | None


@contextlib.contextmanager
def open_run(
    out: str | Path | None, command: str, recipe: Recipe, on_start: OnStart, **sections: Any
) -> Iterator[Run]:
    """Start the clock, read the data and claim the folder. `sections` join the recipe's configuration."""
    started = time.perf_counter()
    config = {**recipe.config(), **describe(sections)}
    folder = None if out is None else Path(out).expanduser()
    with contextlib.ExitStack() as stack:
        if folder is not None and recipe.is_main_process:
            stack.enter_context(folders.locked(folder))
        run = Run(folder, command, recipe, config, started, getattr(sections.get("cv"), "splitter", None))
        try:
            if on_start is not None:
                on_start(run)
            yield run
        except (UsageError, DivergedError) as error:
            if run.writes_to is not None and not (run.writes_to / METRICS).exists():
                _forget_failure(run.writes_to, error)
            raise


def _forget_failure(folder: Path, error: Exception) -> None:
    """Leave the folder free for the corrected command."""
    if isinstance(error, DivergedError):
        remove_stacks(folder)
        (folder / LAST).unlink(missing_ok=True)
    elif [name for name in folders.RUN_FILES if (folder / name).exists()] == [CONFIG]:
        (folder / CONFIG).unlink()
