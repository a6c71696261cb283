"""Any table: a file or a DataFrame, and the name of its target column."""

import dataclasses
import itertools
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self, Unpack

import numpy as np
import pandas as pd

from lit_d2l.data.base import RowsDataModule, require_count
from lit_d2l.data.cautions import about_copies, about_wild_targets
from lit_d2l.data.feature_layout import FeatureLayout
from lit_d2l.data.format_1 import read_as_before
from lit_d2l.data.ranges import Departures, Ranges
from lit_d2l.data.rich_scaling import RichScaling
from lit_d2l.data.rows import Rows
from lit_d2l.data.scaling import Statistics
from lit_d2l.data.scoring_rules import ScoringRules
from lit_d2l.data.settings import TableSettings
from lit_d2l.data.splitting import Structure
from lit_d2l.data.table_features import basic_layout, full_layout, scaling_of
from lit_d2l.data.table_rows import as_rows, id_column, marked_rows
from lit_d2l.data.table_scaling import TableScaling, TargetScale
from lit_d2l.data.tables import Schema, Source, Table, TableOptions, read_table_like, read_training_table
from lit_d2l.data.tables.contents import LeftOut
from lit_d2l.data.tables.dicts import read_dicts
from lit_d2l.data.tables.names import listed
from lit_d2l.digests import digest
from lit_d2l.errors import UsageError, require
from lit_d2l.task import Task


class TableDataModule(RowsDataModule):
    """Infers the task and each column's kind, and yields scaled numbers and one-hot categories."""

    after_reading = frozenset(
        {"batch_size", "features", "ramps", "scale_target", "metric", "cutoff", "costs"}
    )
    reads_tables = True
    _stored_schema: Schema | None = None

    def __init__(
        self,
        path: str | pd.DataFrame | None = None,
        target: str | None = None,
        test_path: str | pd.DataFrame | None = None,
        task: Literal["auto", "regression", "binary", "multiclass"] = "auto",
        metric: str | Callable[..., Any] | None = None,
        positive: str | None = None,
        cutoff: float | None = None,
        drop: Sequence[str] = (),
        numbers: Sequence[str] = (),
        categories: Sequence[str] = (),
        dates: Sequence[str] = (),
        id: str | None = None,
        group: str | None = None,
        time: str | None = None,
        missing: Sequence[float | str] | None = None,
        separator: str | None = None,
        decimal: str | None = None,
        day_first: bool | None = None,
        encoding: str | None = None,
        sheet: str | None = None,
        max_levels: int = 256,
        features: Literal["robust", "plain", "raw"] = "robust",
        ramps: int = 32,
        scale_target: bool = True,
        header: bool | None = None,
        junk: Literal["missing"] | None = None,
        outliers: Literal["keep"] | None = None,
        texts: Sequence[str] | None = None,
        weight: str | None = None,
        costs: dict[str, float] | None = None,
        **settings: Unpack[TableSettings],
    ) -> None:
        """What to read, and what to predict. All but the first two can be left to inference.

        Args:
            path: A CSV, TSV, ARFF, Parquet or Excel file; from Python, a DataFrame too.
            target: The column to predict.
            test_path: A second table for `test` and `predict`.
            task: What kind of target it is.
            metric: The score that counts; rmse (the default), mse, mae, r2 or log_rmse; for classes log_loss
                (the default), accuracy, auc, average_precision, f1, balanced_accuracy or cost. Or a function
                or torchmetrics metric, or its import path.
            positive: The positive one of two classes.
            cutoff: The probability from which the positive class is predicted. By default it follows from
                the costs, or is chosen for f1 or balanced_accuracy, or is 0.5.
            drop: Columns to leave out.
            numbers: Columns to read as numbers.
            categories: Columns to read as categories.
            dates: Columns to read as dates.
            id: The column that names each row.
            group: Rows that agree in this column are never split between training and scoring.
            time: A date or number column. Splits then hold out the latest rows.
            missing: Codes that stand for a missing value, such as -200; [] for none.
            separator: The character between fields.
            decimal: The decimal mark.
            day_first: Whether 01/02/2024 is the first of February.
            encoding: The text encoding.
            sheet: The sheet of a workbook.
            max_levels: The most levels of a category that get an indicator; rarer ones share one.
            features: "plain" only standardises and one-hot encodes. "robust" also tames skew and outliers,
                flags missing numbers, adds ramps, and encodes free text and rare levels. "raw" is plain,
                with the numbers left on their own scales.
            ramps: The most pieces in a number's piecewise-linear encoding; 0 for none.
            scale_target: Train on a standardised target, or for log_rmse on its standardised logarithm.
                Scores and predictions keep its own units.
            header: Whether the file has a row of column names. Without one they are column_1, column_2...
            junk: "missing" takes a stray cell among numbers or dates, or one in another unit, as missing.
            outliers: "keep" trains on, and scores, the few targets that lie too far out to be believed.
            texts: Columns to read as free text.
            weight: The column that says how much each row counts, in training and in the scores.
            costs: What each mistake costs, such as {miss: 5, false_alarm: 1}.
        """
        with warnings.catch_warnings():  # a torchmetrics metric is kept by its name alone
            warnings.filterwarnings("ignore", "Attribute 'metric' is an instance")
            super().__init__(**settings)
        self._path, self._test_path = (
            source
            if source is None or isinstance(source, pd.DataFrame)
            else str(Path(source).expanduser().absolute())
            for source in (path, test_path)
        )
        self.rules = ScoringRules(metric, cutoff, costs)
        self.hparams.update({k: v for k, v in self.written_settings().items() if isinstance(v, str)})
        require(target is not None, "name the column to predict with --data.target")
        require(
            features in ("robust", "plain", "raw"),
            f"data.features must be robust, plain or raw, not {features!r}",
        )
        require(outliers in (None, "keep"), f"data.outliers must be keep or null, not {outliers!r}")
        require_count(max_levels, "data.max_levels")
        require_count(ramps, "data.ramps", least=0)

    def settings(self) -> dict[str, Any]:
        metric = {"metric": own.given} if (own := self.rules.own_metric) else {}
        return {**self.hparams, "path": self._path, "test_path": self._test_path, **metric}

    def written_settings(self) -> dict[str, Any]:
        return super().written_settings() | ({"metric": own.path} if (own := self.rules.own_metric) else {})

    def details(self) -> int:
        return digest(own.given) if (own := self.rules.own_metric) and own.given != own.path else 0

    def source(self) -> Source:
        if self._path is None:
            raise UsageError("name the table with --data.path")
        return self._path

    def test_source(self) -> Source | None:
        return self._test_path

    @cached_property
    def _table(self) -> Table:
        options = {field.name: self.hparams[field.name] for field in dataclasses.fields(TableOptions)}
        if self.of_format_1:
            return read_as_before(self.source(), TableOptions(**options), self._stored_schema)
        return read_training_table(self.source(), TableOptions(**options))

    def as_in_format_1(self, stored: Schema | None) -> Self:
        other = type(self)(**self.settings())
        other.seed, other.of_format_1, other._stored_schema = self.seed, True, stored
        return other

    def varied(self, **changes: Any) -> Self:
        other = super().varied(**changes)
        other.of_format_1, other._stored_schema = self.of_format_1, self._stored_schema
        return other

    @cached_property
    def schema(self) -> Schema:
        return self._table.schema

    def share_reading(self, other: Self) -> None:
        self._table = other._table
        super().share_reading(other)

    def read(self) -> Rows:
        self._require_same_columns(self.schema)
        if self.of_format_1:
            return as_rows(self._table)
        return marked_rows(
            self._table, self.hparams["outliers"] == "keep", self.hparams["metric"] == "log_rmse"
        )

    def _require_same_columns(self, schema: Schema) -> None:
        require(
            schema == self._table.schema,
            "the table's columns or categories are not those that the checkpoint was trained on; "
            "score another table with test --input, or with lit_d2l.load(...).predict",
        )

    def read_test(self) -> Rows | None:
        source = self.test_source()
        if source is None:
            return None
        try:
            chunks = list(self.read_input(source, labelled=True))
        except UsageError:
            chunks = list(self.read_input(source, labelled=False))
        return Rows.join(chunks)

    def rows_to_predict(self) -> Rows:
        source = None if self.hparams["test_fraction"] else self.test_source()
        return (
            super().rows_to_predict() if source is None else Rows.join(list(self.read_input(source, False)))
        )

    def read_input(self, source: Any, labelled: bool) -> Iterator[Rows]:
        schema = dataclasses.replace(self.schema, junk=self.hparams["junk"], weight=self.hparams["weight"])
        if isinstance(source, Mapping | list):  # one row, a list of rows, or a list for each column
            is_row = isinstance(source, Mapping) and not any(map(pd.api.types.is_list_like, source.values()))
            source = [source] if is_row else source
            if not labelled and (table := read_dicts(source, schema)):
                return iter([as_rows(table)])
            source = pd.DataFrame(source)
        return map(as_rows, read_table_like(source, schema, labelled))

    @property
    def target_name(self) -> str:  # type: ignore[override]
        return self.schema.target

    @property
    def id_name(self) -> str | None:  # type: ignore[override]
        return self.schema.id

    @property
    def classes(self) -> Sequence[str]:  # type: ignore[override]
        return self.schema.classes

    @property
    def notes(self) -> Sequence[str]:  # type: ignore[override]
        texts = list(self.schema.places("text")) if self.hparams["features"] != "robust" else []
        return self._table.notes + [f"plain features leave out free text: {listed(texts)}"] * bool(texts)

    @property
    def labels(self) -> Sequence[Any] | None:  # type: ignore[override]
        return self.schema.labels

    @property
    def cautions(self) -> Sequence[str]:  # type: ignore[override]
        return [*about_copies(self._everything), *about_wild_targets(self._everything)]

    @cached_property
    def repeated_id(self) -> str | None:
        """The column that `rows.repeated_ids` is from."""
        return None if self.rows.repeated_ids is None else self._table.repeated_id.name  # type: ignore[union-attr]

    @property
    def dates(self) -> dict[str, list[int]]:
        """Each date's raw columns. The first counts days."""
        return {name: list(places) for name, places in self.schema.places("date").items()}

    def times_of(self, date: str) -> np.ndarray:
        """A key that sorts the rows. Those without the date come first, and so are never scored."""
        if date == self.time_column and self.rows.times is not None:
            return self.rows.times
        days = self.rows.x[:, self.dates[date][0]].numpy()
        return np.where(np.isnan(days), np.fmin.reduce(days), days)

    @property
    def times(self) -> np.ndarray | None:
        dates = [] if self.of_format_1 else list(self.dates)
        if self.rows.times is not None or not dates:
            return self.rows.times
        require(len(dates) == 1, f"the table has the dates {listed(dates)}; name one with --data.time")
        return self.times_of(dates[0])

    @cached_property
    def ranges(self) -> Ranges | None:
        return Ranges.of(self.rows.x.numpy(), self.schema)

    def departures(self) -> Departures | None:
        return None if self.ranges is None else Departures(self.ranges, self.schema, [self.repeated_id])

    @property
    def left_out(self) -> list[LeftOut]:
        return self._table.left_out

    @property
    def time_column(self) -> str | None:
        """The column that orders the rows, whether named or noticed."""
        return self._table.time_column

    def structure_of(self, rows: Rows) -> Structure:
        # An order that was only noticed does not change the splits; it is scored beside them.
        structure = super().structure_of(rows)
        if not self.hparams["time"]:
            return dataclasses.replace(structure, times=None)
        return dataclasses.replace(structure, groups=None) if self.of_format_1 else structure

    def automatic_batch_size(self) -> int:
        """About a dozen batches in a fold's epoch, in whole vectors of the processor."""
        return int(np.clip(16 * round(len(self.rows) / 256), 32, 256))

    @cached_property
    def layout(self) -> FeatureLayout | None:
        if self.hparams["features"] != "robust":
            return None
        if self.of_format_1:
            return basic_layout(self.rows.x, self.schema, self.hparams["ramps"])
        amounts = (*self.hparams["numbers"], self.hparams["time"])
        return full_layout(self.rows.x, self.schema, self.hparams["ramps"], amounts, id_column(self._table))

    def codes(self, statistics: Statistics) -> list[str]:
        """The numbers that a fold with these statistics takes for codes."""
        if self.layout is None or not self.layout.codes:
            return []
        chosen = statistics["is_code"].view(len(self.layout.codes), -1)[:, 0].tolist()
        return [self.schema.sources[n] for n in itertools.compress(self.layout.codes, chosen)]

    @cached_property
    def scaling(self) -> TableScaling | RichScaling:
        scale: TargetScale = "log" if self.hparams["metric"] == "log_rmse" else "standard"
        scale = scale if self.hparams["scale_target"] else "own"
        return scaling_of(self.schema, self.layout, scale, self.hparams["features"] != "raw")

    @cached_property
    def task(self) -> Task:
        metric = self.rules.metric
        if self.rules.own_metric:
            self.rules.own_metric.check(self.rows.weights is not None)
        require(
            self.rules.cutoff in (None, 0.5) or len(self.classes) == 2 or self.of_format_1,
            f"data.cutoff is for two classes, not for a {self.schema.task} target; leave it out",
        )
        smallest = self.rows.targets.min().item()
        require(
            metric != "log_rmse" or smallest > 0 or self.classes,
            f"log_rmse needs targets above 0, but {self.target_name!r} holds {smallest:g}; "
            "choose another metric",
        )
        task = self._task_of(
            self.scaling.inputs,
            numbers=self.scaling.numbers,
            ramps=self.scaling.ramps,
            columns=tuple(self.scaling.columns),
            metric=metric,
            floor=smallest if 0 < smallest < 1 else 1.0,
        )
        return self.rules.applied(task)

    def state_dict(self) -> dict[str, Any]:
        layout = self.layout and dataclasses.asdict(self.layout)
        own = {"schema": self.schema.to_dict(), "layout": layout, "of_format_1": self.of_format_1}
        later = {"ranges": self.ranges and dataclasses.asdict(self.ranges), "repeated_id": self.repeated_id}
        return {**super().state_dict(), **own, **later}

    def as_stored(self, statistics: Statistics) -> Self:
        _ = self.ranges  # measured once, for all copies
        # Only training rows get the effects that leave a part out.
        return super().as_stored(
            {n: t[:, -1:].clone() if n.startswith("effects") else t for n, t in statistics.items()}
        )

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self.task = self.rules.applied(self.task)  # they only say how to score, so this module's own stand
        self.schema = self._stored_schema = Schema.from_dict(state_dict["schema"])
        self.ranges = state_dict.get("ranges") and Ranges(**state_dict["ranges"])
        self.repeated_id = state_dict.get("repeated_id")
        if state_dict.get("of_format_1", True) and not self.of_format_1:
            self.of_format_1 = True
            for read in ("_table", "_everything", "_parts", "split", "test_rows"):
                vars(self).pop(read, None)
        self.layout = state_dict["layout"] and FeatureLayout(**state_dict["layout"])
        vars(self).pop("scaling", None)
        if "_table" in vars(self):
            self._require_same_columns(self.schema)
