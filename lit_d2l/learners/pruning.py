"""Which trials are hopeless."""

from typing import Any

import numpy as np

#: Shares of the epochs after which trials are compared.
_RUNGS = (0.25, 0.5)
_FEWEST_TO_COMPARE = 4
#: A trial this close to the best may yet overtake it, wherever it ranks.
_CLOSE = 0.1


class Pruner:
    """Drops a trial that is in the worse half of all seen at the same point, and not close to the best.

    Args:
        state: Where it keeps the losses met so far, and its verdicts, as plain values.
    """

    def __init__(self, state: dict[str, Any]) -> None:
        self._seen, self._verdicts = state.setdefault("rungs", {}), state.setdefault("verdicts", {})

    def rung(self, epoch: int, max_epochs: int) -> str | None:
        """The name of the point that `epoch`, counted from 1, stands for, if it is one."""
        return next((str(share) for share in _RUNGS if 1 < epoch == round(share * max_epochs)), None)

    def survivors(self, rung: str, losses: np.ndarray) -> np.ndarray:
        """Whether each trial goes on, given its loss, for which lower is better."""
        seen = self._seen.setdefault(rung, [])
        seen.extend(losses[np.isfinite(losses)].tolist())
        if len(seen) < _FEWEST_TO_COMPARE:
            return np.ones(len(losses), dtype=bool)
        best = min(seen)
        return losses <= max(float(np.median(seen)), best + _CLOSE * abs(best))

    def lets_pass(self, rung: str, loss: float, member: str) -> bool:
        """The same for one trial, which a resumed round may ask about again."""
        if member not in self._verdicts:
            self._verdicts[member] = bool(self.survivors(rung, np.array([loss]))[0])
        return self._verdicts[member]
