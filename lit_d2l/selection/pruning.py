"""Which trials are hopeless."""

import numpy as np

#: Shares of the epochs after which trials are compared.
_RUNGS = (0.25, 0.5)
_FEWEST_TO_COMPARE = 4
#: A trial this close to the best may yet overtake it, wherever it ranks.
_CLOSE = 0.1


class Pruner:
    """Drops a trial that is in the worse half of all seen at the same point, and not close to the best.

    Args:
        seen: The losses met at each point so far. It is added to, and holds only plain values.
    """

    def __init__(self, seen: dict[str, list[float]]) -> None:
        self._seen = seen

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
