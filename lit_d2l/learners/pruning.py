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

    def survivors(self, rung: str, losses: np.ndarray, stack: str) -> np.ndarray:
        """Whether each trial goes on, given its loss. A stack that trains again gets the same answer."""
        if (key := f"{stack} {rung}") not in self._verdicts:
            seen = self._seen.setdefault(rung, [])
            seen.extend(losses[np.isfinite(losses)].tolist())
            stays = np.ones(len(losses), dtype=bool)
            if len(seen) >= _FEWEST_TO_COMPARE:
                stays = losses <= max(float(np.median(seen)), min(seen) + _CLOSE * abs(min(seen)))
            self._verdicts[key] = stays.tolist()
        return np.array(self._verdicts[key])
