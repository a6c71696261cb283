"""Training and validation error against a model's size."""

from lit_d2l.recipe import Recipe
from lit_d2l.selection.settings import CrossValidation
from lit_d2l.selection.studies.axis import capacity_axis
from lit_d2l.selection.studies.findings import Findings
from lit_d2l.selection.studies.sampling import Sampling
from lit_d2l.selection.studies.sweep import Sweep
from lit_d2l.selection.study_settings import Study
from lit_d2l.storage.journal import Journal


def capacity(recipe: Recipe, study: Study, cv: CrossValidation, journal: Journal) -> Findings:
    sweep = Sweep.train(recipe, capacity_axis(recipe, study), Sampling(recipe, cv, study.holdout), journal)
    sizes = [point.parameters for point in sweep.points]
    picked = min(sweep.as_good_as_best(), key=sizes.__getitem__)
    conclusion = (
        f"The smallest model within one standard error of the best is {sweep.axis.describe(picked)} "
        f"({sizes[picked]:,} parameters, {sweep.score_of(picked)})"
    )
    if sizes[picked] == max(sizes) > min(sizes):
        conclusion += "; it is the largest tried, so a larger one may be better still"
    return sweep.findings(conclusion + ".", picked)
