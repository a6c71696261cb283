"""The studies, a function each."""

import dataclasses
import io
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from lit_d2l.api.fitting import monitoring
from lit_d2l.data.tables import write_csv
from lit_d2l.errors import require, suggest
from lit_d2l.files import write_file
from lit_d2l.plain_values import describe, to_plain
from lit_d2l.recipe import OWN_PATIENCE, EarlyStopping, Recipe
from lit_d2l.report.notebooks import embedded
from lit_d2l.report.page import drawn, filled, table_of, write_page
from lit_d2l.report.reproducing import command_for
from lit_d2l.report.summaries import study_summary
from lit_d2l.runs.folders import CONFIG, REPORT, STUDY_PLOT, STUDY_TABLE
from lit_d2l.runs.run import OnStart, open_run
from lit_d2l.score_names import Mode
from lit_d2l.selection.cross_validation import obstacle_notes
from lit_d2l.selection.settings import CrossValidation
from lit_d2l.selection.studies.bias_variance import bias_variance
from lit_d2l.selection.studies.capacity import capacity
from lit_d2l.selection.studies.curve import curve
from lit_d2l.selection.studies.findings import Findings
from lit_d2l.selection.studies.gradients import gradients
from lit_d2l.selection.studies.learning import learning
from lit_d2l.selection.studies.lr import lr
from lit_d2l.selection.studies.sub_runs import sub_runs
from lit_d2l.selection.study_settings import Study
from lit_d2l.storage.events import write_variants

if TYPE_CHECKING:
    from matplotlib.figure import Figure

KINDS = {kind.__name__: kind for kind in (capacity, curve, learning, bias_variance, gradients, lr)}
Variants = Mapping[str, Mapping[str, Any]]


@dataclass(kw_only=True, repr=False)
class StudyResult(Findings):
    """A study's findings, with its plot as `figure` and its run folder, if there is one, as `out`."""

    kind: str
    seconds: float
    stacked: bool
    out: Path | None

    @property
    def metrics(self) -> dict[str, Any]:
        """What `metrics.json` holds."""
        names = ("setting", "picked", "metric", "conclusion", "notes", "stacked", "seconds")
        return {"study": self.kind, **{name: describe(getattr(self, name)) for name in names}}

    @cached_property
    def figure(self) -> "Figure":
        from lit_d2l.report.studies import PLOTS

        return PLOTS[self.kind](self)

    def __repr__(self) -> str:
        return study_summary(self, self.out)

    def _repr_html_(self) -> str:
        return embedded(_page(self, command=None))


class Options(TypedDict, total=False):
    """What every study takes. They mean what they do in `cross_validate`, but for `holdout`.

    Attributes:
        holdout: Score on the data's own validation rows, and not by folds. By default, if they are many.
        early_stopping: By default None, so that each variant trains for every epoch.
    """

    folds: int
    splitter: Any
    repeats: int
    holdout: bool
    monitor: str | None
    mode: Mode | None
    stack: bool
    groups: Any
    batch_size: int | None
    trainer: Mapping[str, Any] | None
    early_stopping: EarlyStopping | int | None
    seed: int | None
    out: str | Path | None


def capacity_study(
    model: Any,
    data: Any = None,
    setting: str | None = None,
    values: Iterable[Any] | None = None,
    *,
    exact: bool = True,
    **options: Unpack[Options],
) -> StudyResult:
    """Error against a model's size. It picks the smallest model within one standard error of the best.

    Args:
        model: A LightningModule, its class, or a function that makes one.
        data: A LightningDataModule, its class, or a map-style Dataset.
        setting: What sets the size; by default a polynomial's features, or else the width.
        values: The sizes to try.
        exact: Whether a linear model of a polynomial is solved by least squares.
        options: See `Options`.
    """
    return _study("capacity", model, data, Study(setting, _listed(values), exact=exact), options)


def curve_study(
    model: Any,
    data: Any = None,
    setting: str | None = None,
    values: Iterable[Any] | None = None,
    *,
    variants: Variants | None = None,
    **options: Unpack[Options],
) -> StudyResult:
    """Error against the `values` of any dotted `setting`, or for named `variants` of several settings."""
    return _study("curve", model, data, Study(setting, _listed(values), to_plain(variants)), options)


def learning_study(
    model: Any, data: Any = None, values: Iterable[int] | None = None, **options: Unpack[Options]
) -> StudyResult:
    """Error against the number of training rows, which `values` lists; by default all, a half, and so on."""
    return _study("learning", model, data, Study(values=_listed(values)), options)


def bias_variance_study(
    model: Any,
    data: Any = None,
    setting: str | None = None,
    values: Iterable[Any] | None = None,
    *,
    resamples: int | None = None,
    exact: bool = True,
    **options: Unpack[Options],
) -> StudyResult:
    """Bias², variance and noise over `resamples` training sets, at the sizes that `capacity_study` takes."""
    study = Study(setting, _listed(values), resamples=resamples, exact=exact)
    return _study("bias_variance", model, data, study, options)


def gradients_study(
    model: Any,
    data: Any = None,
    setting: str | None = None,
    values: Iterable[Any] | None = None,
    *,
    variants: Variants | None = None,
    **options: Unpack[Options],
) -> StudyResult:
    """Each layer's activations and gradients on the first batch; by default across inits and activations."""
    return _study("gradients", model, data, Study(setting, _listed(values), to_plain(variants)), options)


def lr_study(
    model: Any,
    data: Any = None,
    setting: str | None = None,
    values: Iterable[float] | None = None,
    **options: Unpack[Options],
) -> StudyResult:
    """Error against the learning rate, with a suggestion. `setting` names a rate that is not called `lr`."""
    return _study("lr", model, data, Study(setting, _listed(values)), options)


def _listed(values: Iterable[Any] | None) -> list[Any] | None:
    return None if values is None else to_plain(list(values))


def _study(kind: str, model: Any, data: Any, study: Study, options: Mapping[str, Any]) -> StudyResult:
    for name in options:
        known = Options.__annotations__
        require(name in known, f"{kind}_study takes no argument {name!r}; {suggest(name, known)}")
    for_recipe = ("trainer", "early_stopping", "seed", "batch_size", "groups")
    recipe = Recipe.of(model, data, **{name: options.get(name) for name in for_recipe})
    cv = CrossValidation(**{name: v for name, v in options.items() if name in vars(CrossValidation())})
    holdout = options.get("holdout", False if "folds" in options else None)
    return run_study(kind, recipe, dataclasses.replace(study, holdout=holdout), cv, options.get("out"))


def run_study(
    kind: str,
    recipe: Recipe,
    study: Study,
    cv: CrossValidation,
    out: str | Path | None,
    on_start: OnStart = None,
) -> StudyResult:
    recipe = monitoring(recipe, cv)
    if recipe.early_stopping == OWN_PATIENCE:  # it would hide the overfitting that a study looks for
        recipe = dataclasses.replace(recipe, early_stopping=None)
    require(
        not (recipe.is_estimator and kind in ("lr", "gradients")),
        f"study {kind} follows a net's training, and an estimator has no epochs; use study curve or tune",
    )
    with open_run(out, f"study {kind}", recipe, on_start, cv=cv, study=study) as run:
        findings = KINDS[kind](run.recipe, study, cv, run.journal)
        run.journal.save()
        findings.notes = [*findings.notes, *obstacle_notes(run.journal)]
        if recipe.data.task is None and not study.holdout:
            findings.notes += recipe.data.scoring_notes
        stacked = run.journal.stacked
        result = StudyResult(
            **vars(findings), kind=kind, seconds=run.seconds, stacked=stacked, out=run.folder
        )
        if run.writes_to is not None and recipe.flags.get("logger") is not False:
            write_variants(run.writes_to, sub_runs(findings))
        run.finish(result.metrics, lambda folder: _write_files(folder, result))
        return result


def _write_files(folder: Path, result: StudyResult) -> None:
    write_csv(folder / STUDY_TABLE, [result.table])
    picture = io.BytesIO()
    result.figure.savefig(picture, format="png")
    write_file(folder / STUDY_PLOT, picture.getbuffer())
    write_page(folder / REPORT, _page(result, command_for(f"study {result.kind}", folder / CONFIG)))


def _page(result: StudyResult, command: str | None) -> str:
    return filled(
        "study.html",
        title=f"study {result.kind}",
        conclusion=result.conclusion,
        notes=result.notes,
        plot=drawn(result.figure),
        rows=table_of(result.table),
        command=command,
    )
