"""Runs a search in rounds. The trials of a round train side by side."""

import contextlib
import math
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

from lit_d2l.errors import DivergedError, Unstackable, UsageError
from lit_d2l.learners.learning import evaluate, train
from lit_d2l.learners.outcome import Outcome
from lit_d2l.learners.pruning import Pruner
from lit_d2l.recipe import Recipe
from lit_d2l.selection.blending import blended
from lit_d2l.selection.cross_validation import conclude
from lit_d2l.selection.plans import alike_for_all_trials, fold_splits
from lit_d2l.selection.scoring import objective
from lit_d2l.selection.search.kept_trial import as_plain, from_plain
from lit_d2l.selection.search.proposals import FIRST_RANDOM_TRIALS, Proposals
from lit_d2l.selection.search.records import Ledger, Record, ranked
from lit_d2l.selection.search.search_result import SearchResult
from lit_d2l.selection.search.space import Space
from lit_d2l.selection.search_settings import MAX_TRIALS, Search
from lit_d2l.selection.settings import CrossValidation
from lit_d2l.storage.journal import Journal

_LARGEST_ROUND, _LARGEST_INFORMED_ROUND = 256, 32
#: Rounds in a search that learns from its results, or that other workers may join.
_ROUNDS = 4
#: Of a time budget, what is left to the other trials where a closing one and its refit follow.
_SHARE_BEFORE_CLOSING = 0.5
_SECONDS_BETWEEN_LOOKS = 0.5


class Searcher:
    """One worker's part in a search."""

    def __init__(
        self, recipe: Recipe, search: Search, space: Space, cv: CrossValidation, journal: Journal
    ) -> None:
        self._recipe, self._search, self._journal = recipe, search, journal
        self.proposals = Proposals(space, search.sampler, recipe.seed)
        self._pruner = Pruner(journal.state) if search.prune else None
        self._best: tuple[Record, Outcome] | None = None
        usual = recipe.preferences.default_trials(recipe.task)
        asked = search.trials or (MAX_TRIALS if search.minutes or search.sampler == "grid" else usual)
        self._closes = recipe.preferences.closes_search(space) and not self.proposals.most
        self._closes &= asked > 1
        self._count = min(asked, self.proposals.most or asked) - self._closes
        self.cv = alike_for_all_trials(recipe, cv) if self._closes else cv
        self._pace: float | None = None
        self._is_over = journal.saved_header is not None and not journal.writable

    def run(self, ledger: Ledger, after_round: Callable[[list[Record]], None]) -> SearchResult:
        while True:
            waiting, known = ledger.unfinished(), ledger.records()
            if wanted := waiting[:_LARGEST_ROUND] or self._next_round(known, ledger.is_shared):
                self._train(ledger.claim(wanted), ledger)
                after_round(ledger.records())
            elif any(record.state == "running" for record in known):
                time.sleep(_SECONDS_BETWEEN_LOOKS)
            else:
                return self._result(known)

    def _next_round(self, known: list[Record], is_shared: bool) -> list[Record]:
        if self._is_over:
            return []
        taken = {record.trial for record in known}
        size = self._round_size(len(known), is_shared)
        numbers = [n for n in range(min(self._count, len(taken) + size)) if n not in taken][:size]
        if numbers:
            return self.proposals.propose(numbers, known)
        best = [record.settings for record in ranked(known) if record.point is not None]
        if self._closes and best and all(r.state != "running" for r in known) and known[-1].point is not None:
            self._is_over = True
            return [Record(known[-1].trial + 1, self._recipe.preferences.closing_trial(best), None)]
        return []

    def _round_size(self, done: int, is_shared: bool) -> int:
        search, size = self._search, _LARGEST_ROUND
        share = math.ceil(self._count / _ROUNDS)
        if search.sampler == "bayes":
            size = min(size, max(min(share, done or share), FIRST_RANDOM_TRIALS), _LARGEST_INFORMED_ROUND)
        if is_shared:
            size = min(size, share, _LARGEST_INFORMED_ROUND)
        if search.minutes is None:
            return size
        left = 60 * search.minutes * (_SHARE_BEFORE_CLOSING if self._closes else 1) - self._journal.seconds
        if self._pace is None:  # the first trial shows how long one takes
            return int(left > 0 or not done)
        return min(size, max(int(left / self._pace), 0))

    def _plan(self, recipe: Recipe) -> Sequence[Any]:
        return fold_splits(recipe, self.cv)

    def _train(self, records: list[Record], ledger: Ledger) -> None:
        recipe, began = self._recipe, time.perf_counter()
        for record in records:
            if cause := recipe.why_invalid(record.settings):
                record.state, record.note = "invalid", cause
        valid = [record for record in records if record.state == "running"]
        pruner = self._pruner if all(record.point is not None for record in valid) else None

        def on_failure(place: int, cause: str) -> None:
            valid[place].state, valid[place].note = "invalid", cause

        for place, outcome in evaluate(
            recipe, self._plan, [r.settings for r in valid], self._journal, pruner, on_failure
        ):
            self._note(valid[place], outcome)
        ledger.finish(records)
        self._journal.state.get("verdicts", {}).clear()
        self._keep_best(ledger.records())
        self._journal.forget_stacks()
        self._journal.save()
        if valid:
            self._pace = (time.perf_counter() - began) / len(valid)
            self._say_progress(ledger.records())

    def _note(self, record: Record, outcome: Outcome) -> None:
        record.state = outcome.state
        if outcome.state == "pruned":
            record.note = f"stopped at {outcome.pruned_at:.4g}"
        if outcome.state != "complete":
            return
        is_about_trees = record.point is not None and "model.trees" in record.settings
        score = objective(blended(outcome).outcome if is_about_trees else outcome)
        if not math.isfinite(score.value):
            record.state, record.note = "diverged", f"{score.name} is {score.value}"
            return
        record.take(score)
        if self._best is None or ranked([self._best[0], record])[0] is record:
            self._best = record, outcome

    def _keep_best(self, known: list[Record]) -> None:
        if self._best is None or not self._journal.writable:
            return
        (record, outcome), state = self._best, self._journal.state
        is_new = record.trial != state.get("best", {}).get("trial")
        if is_new and ranked(known)[0].trial == record.trial and not outcome.recipe.is_exact:
            state["best"] = {"trial": record.trial, **as_plain(outcome)}

    def _outcome_of(self, best: Record) -> Outcome:
        if self._best is not None and self._best[0].trial == best.trial:
            return self._best[1]
        recipe, kept = self._recipe.varied(best.settings), self._journal.state.get("best", {})
        if kept.get("trial") == best.trial:
            with contextlib.suppress(Exception, Unstackable):  # its layers may need a real Trainer
                return from_plain(kept, recipe, self._plan(recipe))
        return train(recipe, self._plan(recipe), self._journal)  # as when another worker ran it

    def _say_progress(self, known: list[Record]) -> None:
        if self._recipe.flags.get("enable_progress_bar", True) and (best := ranked(known)):
            done = sum(record.state != "running" for record in known)
            total = "" if self._search.minutes else f"/{self._count + self._closes}"
            print(
                f"trials {done}{total}: best {best[0].score:.4g}, by trial {best[0].trial}", file=sys.stderr
            )

    def _result(self, known: list[Record]) -> SearchResult:
        if not ranked(known):
            if all(record.state == "invalid" for record in known):
                raise UsageError(f"no trial could be run: {known[0].note}")
            raise DivergedError("every trial diverged; lower the learning rates in search.space")
        best, journal = ranked(known)[0], self._journal
        if journal.state.get("delivered", best.trial) != best.trial:  # other workers have found a better one
            journal.forget_stacks()
        journal.state["delivered"] = best.trial
        result = conclude("tune", self._outcome_of(best), self.cv, journal)
        journal.gather_stacks()
        if best.point is None:  # the closing trial, whose trees have now joined it
            best.take(result.scores.objective)
        result.extras |= {"best_trial": best.trial, "trials": len(known)}
        if len(known) > 1:
            result.notes.insert(
                0,
                f"The validation score is optimistic, since it chose this trial out of {len(known)}. "
                "A test on other rows gives an honest one.",
            )
        return SearchResult(**vars(result), space=self.proposals.space, records=known)
