"""The trials of a search that several workers share through Optuna's database storage."""

import contextlib
import json
import threading
import time
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import asdict

import optuna
import sqlalchemy
from optuna.exceptions import StorageInternalError, UpdateFinishedTrialError
from optuna.trial import FrozenTrial, TrialState

from lit_d2l.errors import UsageError, require, require_extra
from lit_d2l.plain_values import describe
from lit_d2l.selection.search.proposals import distributions, quiet_optuna
from lit_d2l.selection.search.records import Ledger, Record
from lit_d2l.selection.search.space import Space
from lit_d2l.selection.search_settings import without_password

_BEATS_IN_GRACE = 6
_ATTEMPTS_TO_OPEN = 4


class SharedLedger(Ledger):
    """A claim on a trial is a running Optuna trial with a heartbeat. Of two claims, the earlier holds."""

    is_shared = True

    def __init__(self, url: str, identity: tuple[str, int], space: Space, grace_seconds: int) -> None:
        """`identity` is a name for the settings, and a checksum of whatever they cannot spell."""
        self._url, self._distributions = url, distributions(space)
        self._held: dict[int, int] = {}
        self._seen: set[int] = set()
        interval = max(grace_seconds // _BEATS_IN_GRACE, 1)
        with self._talking():
            self._storage = _open(url, interval, grace_seconds)
            for name in (identity[0], "{}-{}".format(*identity)):
                self._study = optuna.create_study(storage=self._storage, study_name=name, load_if_exists=True)
                if "details" not in self._study.user_attrs:
                    self._study.set_user_attr("details", identity[1])
                if self._study.user_attrs["details"] == identity[1]:
                    break
            self._id = self._storage.get_study_id_from_name(name)
        self._closing = threading.Event()
        threading.Thread(target=self._beat, args=(interval,), daemon=True).start()

    @contextlib.contextmanager
    def _talking(self) -> Iterator[None]:
        try:
            with (
                quiet_optuna(),
                warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning),
            ):
                yield
        except UsageError:
            raise
        except (sqlalchemy.exc.SQLAlchemyError, StorageInternalError, ImportError, ValueError) as error:
            cause = str(getattr(error, "orig", error)).strip().partition("\n")[0]
            cause = cause.replace(self._url, without_password(self._url))
            # Without its cause, whose traceback could show the password.
            raise UsageError(f"cannot use search.storage {without_password(self._url)}: {cause}") from None

    def _beat(self, interval: int) -> None:
        while not self._closing.wait(interval):
            with contextlib.suppress(sqlalchemy.exc.SQLAlchemyError, StorageInternalError):
                for trial_id in list(self._held.values()):
                    self._storage.record_heartbeat(trial_id)

    def _trial_id(self, trial: FrozenTrial) -> int:
        return self._storage.get_trial_id_from_study_id_trial_number(self._id, trial.number)

    def _claims(self) -> dict[int, FrozenTrial]:
        """The claim that holds for each trial, or else its last, which failed."""
        claims: dict[int, FrozenTrial] = {}
        for trial in self._storage.get_all_trials(self._id, deepcopy=False):
            number = trial.user_attrs["record"]["trial"]
            if number not in claims or claims[number].state == TrialState.FAIL:
                claims[number] = trial
        return dict(sorted(claims.items()))

    def records(self) -> list[Record]:
        with self._talking():
            return [_record_of(trial) for trial in self._claims().values()]

    def unfinished(self) -> list[Record]:
        with self._talking():
            optuna.storages.fail_stale_trials(self._study)
            claims = self._claims().values()
            for trial in claims:
                # A worker killed before its first beat would otherwise never count as silent.
                if trial.state == TrialState.RUNNING and trial.number not in self._seen:
                    self._seen.add(trial.number)
                    self._storage.record_heartbeat(self._trial_id(trial))
            return [_record_of(trial) for trial in claims if trial.state == TrialState.FAIL]

    def claim(self, records: Sequence[Record]) -> list[Record]:
        with self._talking():
            for record in records:
                require(
                    describe(record.settings) == record.settings,
                    "a shared search can try only numbers, text and lists of them",
                )
                claim = optuna.create_trial(
                    state=TrialState.RUNNING,
                    params=record.point or {},
                    distributions=self._distributions if record.point else {},
                    user_attrs={"record": asdict(record)},
                )
                self._held[record.trial] = self._storage.create_new_trial(self._id, claim)
            claims = self._claims()
            for record in records:
                if self._trial_id(claims[record.trial]) != self._held[record.trial]:
                    self._end(record.trial, TrialState.FAIL)
        return [record for record in records if record.trial in self._held]

    def finish(self, records: Sequence[Record]) -> None:
        with self._talking():
            for record in records:
                self._end(
                    record.trial, TrialState.PRUNED if record.loss is None else TrialState.COMPLETE, record
                )

    def _end(self, number: int, state: TrialState, record: Record | None = None) -> None:
        trial_id = self._held.pop(number)
        with contextlib.suppress(UpdateFinishedTrialError):  # it was given up for dead, and is run elsewhere
            if record is not None:
                self._storage.set_trial_user_attr(trial_id, "result", json.dumps(asdict(record)))
            values = None if record is None or record.loss is None else [record.loss]
            self._storage.set_trial_state_values(trial_id, state, values)

    def close(self) -> None:
        self._closing.set()
        with contextlib.suppress(UsageError), self._talking():
            for number in list(self._held):
                self._end(number, TrialState.FAIL)
        self._storage.remove_session()
        self._storage.engine.dispose()


def _record_of(trial: FrozenTrial) -> Record:
    has_result = trial.state in (TrialState.COMPLETE, TrialState.PRUNED)
    return Record(**(json.loads(trial.user_attrs["result"]) if has_result else trial.user_attrs["record"]))


def _open(url: str, interval: int, grace_seconds: int) -> optuna.storages.RDBStorage:
    scheme, _, rest = url.partition("://")
    if scheme in ("postgres", "postgresql", "postgresql+psycopg"):
        require_extra("psycopg", "postgres", "a search in PostgreSQL")
        url = f"postgresql+psycopg://{rest}"
    attempt = 1
    while True:
        try:
            return optuna.storages.RDBStorage(
                url, {"pool_pre_ping": True}, heartbeat_interval=interval, grace_period=grace_seconds
            )
        except sqlalchemy.exc.DBAPIError as error:
            # Workers that start together race to create the tables. A refused connection has no statement.
            if attempt == _ATTEMPTS_TO_OPEN or error.statement is None:
                raise
            time.sleep(attempt / 2)
            attempt += 1
