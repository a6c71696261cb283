"""Trees as plain tensors, whichever library grew them. So a checkpoint needs no pickle, and ONNX no more."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

#: Rows × trees that descend together, few enough to stay in the processor's cache.
_AT_ONCE = 2**17


class Tree(NamedTuple):
    """An entry for each node. Node 0 is the root, and a leaf's `left` is negative."""

    feature: np.ndarray
    threshold: np.ndarray
    left: np.ndarray
    right: np.ndarray
    values: np.ndarray
    depth: int


@dataclass(frozen=True, eq=False)
class Forest:
    """The sum of its trees' leaves.

    Attributes:
        child: Where a node leads, or one further if its feature is above its threshold. A leaf stays put.
        leaf: Each node's row in `values`, of which there are far fewer for classes.
        values: As wide as the outputs, or of width 1 where the trees take turns at them.
        gives_logits: One logit stands for the second of two classes.
    """

    feature: Tensor
    threshold: Tensor
    child: Tensor
    leaf: Tensor
    values: Tensor
    roots: Tensor
    depths: list[int]
    outputs: int
    gives_logits: bool

    @classmethod
    def of(cls, trees: Sequence[Tree], outputs: int, gives_logits: bool = False) -> "Forest":
        roots = np.cumsum([0] + [len(tree.left) for tree in trees])[:-1]
        feature, threshold, child, values = map(
            np.concatenate, zip(*map(_in_pairs, trees, roots), strict=True)
        )
        rounded = threshold.astype(np.float32)
        rounded = np.where(rounded > threshold, np.nextafter(rounded, -np.inf), rounded)
        rows = values.astype(np.float32).view(f"V{4 * values.shape[1]}").ravel()
        _, firsts, leaf = np.unique(rows, return_index=True, return_inverse=True)
        whole = (torch.tensor(each, dtype=torch.int32) for each in (feature, child, leaf, roots))
        named = dict(zip(("feature", "child", "leaf", "roots"), whole, strict=True))
        named |= {"threshold": torch.from_numpy(rounded), "values": torch.from_numpy(values[firsts]).float()}
        return cls(**named, depths=[tree.depth for tree in trees], outputs=outputs, gives_logits=gives_logits)

    def __call__(self, x: Tensor) -> Tensor:
        """Float32 `(rows, features)` to `(rows, outputs)`: values, or probabilities."""
        rows, turn = x.shape[0], self.outputs // self.values.shape[1]
        size = (
            len(self.depths) if torch.compiler.is_exporting() else turn * (1 + _AT_ONCE // (turn * rows + 1))
        )
        feature, threshold, child, leaf, values, roots = (
            each.to(x.device)
            for each in (self.feature, self.threshold, self.child, self.leaf, self.values, self.roots)
        )
        cells, total = x.reshape(-1), x.new_zeros(rows, self.outputs)
        starts = torch.arange(rows, dtype=torch.int32, device=x.device)[:, None] * x.shape[1]
        for first in range(0, len(self.depths), size):
            some = roots[first : first + size]
            node, start = (each.expand(rows, len(some)).reshape(-1) for each in (some, starts))
            for _ in range(max(self.depths[first : first + size])):
                cell = cells.index_select(0, feature.index_select(0, node) + start)
                node = child.index_select(0, node) + (cell > threshold.index_select(0, node))
            found = values.index_select(0, leaf.index_select(0, node))
            total = total + found.view(rows, len(some) // turn, self.outputs).sum(1)
        if self.gives_logits and self.outputs == 1:
            total = torch.cat([torch.zeros_like(total), total], dim=1)
        return total.softmax(1) if self.gives_logits else total

    def state(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}


def _in_pairs(tree: Tree, root: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The nodes in an order in which siblings are neighbours."""
    splits = tree.left >= 0
    order = np.append(0, np.column_stack([tree.left[splits], tree.right[splits]]))
    child = np.where(splits[order], (2 * splits.cumsum() - 1)[order], np.arange(len(order)))
    feature, threshold = np.where(splits, tree.feature, 0), np.where(splits, tree.threshold, np.inf)
    return feature[order], threshold[order], child + root, np.where(splits[:, None], 0, tree.values)[order]
