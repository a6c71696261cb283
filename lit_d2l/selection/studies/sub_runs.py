"""A study's findings as TensorBoard shows them."""

import pandas as pd

from lit_d2l.selection.studies.findings import Findings, label
from lit_d2l.storage.events import SubRun


def sub_runs(findings: Findings) -> list[SubRun]:
    """Each variant's curves by epoch, and its row of the table. Figures by layer are curves too."""
    runs, curves = [], iter(findings.curves.values())
    for value, rows in findings.table.groupby(findings.setting, sort=False):
        name, settings = f"{findings.setting}={label(value)}", {findings.setting: value}
        numbers = rows.drop(columns=findings.setting).select_dtypes("number").astype(float)
        if "layer" in numbers:
            by_step = numbers.set_index("layer").reindex(pd.RangeIndex(len(rows) + 1))  # layers count from 1
            runs.append(SubRun(name, settings, {n: column.to_numpy() for n, column in by_step.items()}, {}))
        else:
            runs.append(SubRun(name, settings, next(curves), numbers.iloc[0].to_dict()))
    return runs
