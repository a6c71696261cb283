"""A run's verdict and its report."""

from pathlib import Path

from lit_d2l.data.table import TableDataModule
from lit_d2l.report.diagnosis import diagnose
from lit_d2l.report.leaks import likely_leaks
from lit_d2l.report.page import write_page
from lit_d2l.report.rare_classes import rarely_predicted
from lit_d2l.report.reproducing import command_for
from lit_d2l.selection.result import Result

_LEAKS_NAMED = 5


def add_diagnosis(result: Result) -> None:
    """Put the verdict, and any likely leaks, among the result's metrics."""
    diagnosis, data = diagnose(result.of_nets), result.outcome.recipe.data
    if isinstance(data, TableDataModule) and (neglect := rarely_predicted(result.outcome)):
        if diagnosis.verdict == "healthy":
            diagnosis = neglect
        else:
            result.notes.append(f"{neglect.evidence} {neglect.advice[0]}.")
    result.extras |= {
        "diagnosis": diagnosis.verdict,
        "evidence": diagnosis.evidence,
        "advice": diagnosis.advice,
    }
    if isinstance(data, TableDataModule) and (leaks := likely_leaks(data)):
        result.extras["likely_leaks"] = leaks
        result.notes.append(
            f"A likely leak: {', '.join(map(repr, leaks[:_LEAKS_NAMED]))} alone nearly determines "
            "the target. Leave out, with --data.drop, whatever will not be known when you predict."
        )


def write_report(path: Path, result: Result, config: Path) -> None:
    from lit_d2l.report.run_page import run_page  # matplotlib is slow to import

    write_page(path, run_page(result, command_for(result.command, config)))
