"""Many rows through small trees, such as boosting grows, with one bit for each row.

A row costs a descent some nanoseconds in each node on its path. Here every node is visited, by 64 rows in
one instruction, which is several times as fast as long as a tree has few nodes.
"""

import numpy as np

#: Past this many leaves in a tree, or below this many rows, a descent is faster.
MOST_LEAVES, FEWEST_ROWS = 128, 64
_ROWS_AT_ONCE, _WORD = 512, 64


class SmallTrees:
    """Takes a `Forest`'s arrays, with one value for each node."""

    def __init__(
        self,
        feature: np.ndarray,
        threshold: np.ndarray,
        child: np.ndarray,
        values: np.ndarray,
        roots: np.ndarray,
    ) -> None:
        is_split = child != np.arange(len(child))
        # Boosting bins its features, so many splits ask the same question.
        pairs = feature.astype(np.int64) << 32 | threshold.view(np.uint32)
        _, firsts, question = np.unique(pairs, return_index=True, return_inverse=True)
        self._feature, self._threshold = feature[firsts], threshold[firsts, None]

        #: For each depth: its splits' places among all nodes, ordered by depth, and their questions.
        self._levels: list[tuple[np.ndarray, np.ndarray]] = []
        nodes, place, count = roots, np.empty(len(child), np.intp), 0
        while len(nodes):
            place[nodes], count = count + np.arange(len(nodes)), count + len(nodes)
            splits = nodes[is_split[nodes]]
            self._levels.append((place[splits], question[splits]))
            nodes = np.concatenate([child[splits], child[splits] + 1])

        leaves = np.flatnonzero(~is_split)
        tree = np.searchsorted(roots, leaves, side="right") - 1
        number = np.arange(len(leaves)) - np.searchsorted(leaves, roots)[tree]
        shape = 2 ** int(number.max()).bit_length(), len(roots)
        self._nodes, self._leaves = count, np.full(shape, count)  # no row reaches the node past the last
        self._values = np.zeros(shape[::-1], np.float32)
        self._leaves[number, tree], self._values[tree, number] = place[leaves], values[leaves]

    def sums(self, x: np.ndarray, outputs: int) -> np.ndarray:
        """`(rows, features)` to `(rows, outputs)`, at which the trees take turns."""
        starts, sums = np.arange(0, self._values.size, self._values.shape[1])[:, None], []
        for first in range(0, len(x), _ROWS_AT_ONCE):
            some = x[first : first + _ROWS_AT_ONCE]
            found = self._values.take(starts + self._leaf_numbers(some), mode="wrap")
            sums.append(found.reshape(-1, outputs, len(some)).sum(0, np.float64).T)
        return np.concatenate(sums)

    def _leaf_numbers(self, x: np.ndarray) -> np.ndarray:
        """`(trees, rows)`."""
        columns = np.zeros((x.shape[1], -(-len(x) // _WORD) * _WORD), x.dtype)
        columns[:, : len(x)] = x.T
        answers = np.packbits(columns[self._feature] > self._threshold, axis=1).view(np.uint64)
        reached, end = np.empty((self._nodes + 1, answers.shape[1]), np.uint64), len(self._values)
        reached[:end], reached[-1] = ~np.uint64(0), 0
        for splits, questions in self._levels:
            here, (left, right) = reached.take(splits, 0), np.split(reached[end : end + 2 * len(splits)], 2)
            np.bitwise_and(here, answers.take(questions, 0), out=right)
            np.bitwise_xor(here, right, out=left)
            end += 2 * len(splits)
        leaves, numbers = reached.take(self._leaves, 0), np.zeros((len(self._values), len(x)), np.uint8)
        while len(leaves) > 1:  # a binary digit of the number: whether the leaf is in the upper half
            lower, upper = np.split(leaves, 2)
            numbers += numbers
            numbers += np.unpackbits(np.bitwise_or.reduce(upper).view(np.uint8), axis=1, count=len(x))
            leaves = np.bitwise_or(lower, upper, out=lower)
        return numbers
