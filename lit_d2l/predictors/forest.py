"""Trees as plain tensors, whichever library grew them. So a checkpoint needs no pickle, and ONNX no more."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from isal import isal_zlib
from torch import Tensor
from torch.nn import functional as F

from lit_d2l.predictors.small_trees import FEWEST_ROWS, MOST_LEAVES, SmallTrees

#: Rows × trees that descend together, few enough to stay in the processor's cache.
_AT_ONCE = 2**15
#: NumPy's loops release the GIL, but they are short, and more threads would queue for it.
_MOST_THREADS = 4
#: Below this depth, rows that have reached their leaf are set aside every few steps.
_USUAL_DEPTH, _FURTHER = 12, 4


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
            np.concatenate, zip(*map(_in_pairs, trees, roots.tolist()), strict=True)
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
        if not is_plain(x):
            total = self._sums_in_torch(x)
        elif len(x) >= FEWEST_ROWS and self._small_trees is not None:
            total = torch.from_numpy(self._small_trees.sums(x.numpy(), self.outputs)).float()
        else:
            turn = self.outputs // self.values.shape[1]
            rounds = len(self.depths) // turn
            bags = self._leaves(x.numpy()).reshape(rounds, turn, len(x)).T.reshape(-1, rounds)
            total = F.embedding_bag(torch.from_numpy(bags), self.values, mode="sum").view(-1, self.outputs)
        if self.gives_logits and self.outputs == 1:
            total = torch.cat([torch.zeros_like(total), total], dim=1)
        return total.softmax(1) if self.gives_logits else total

    def _sums_in_torch(self, x: Tensor) -> Tensor:
        """For ONNX, and for other devices."""
        rows, trees, turn = x.shape[0], len(self.depths), self.outputs // self.values.shape[1]
        leaf, values, roots, *nodes = (
            each.to(x.device)
            for each in (self.leaf, self.values, self.roots, self.feature, self.threshold, self.child)
        )
        starts = torch.arange(rows, dtype=torch.int32, device=x.device)[:, None] * x.shape[1]
        node, start = (each.expand(rows, trees).reshape(-1) for each in (roots, starts))
        node = _descended(_select, nodes, x.reshape(-1), start, node, max(self.depths))
        return _select(values, _select(leaf, node)).view(rows, trees // turn, self.outputs).sum(1)

    def _leaves(self, x: np.ndarray) -> np.ndarray:
        """Each tree's `leaf` for each row. It takes hundreds of calls, which cost far less in NumPy."""
        leaf, roots, *nodes = self._arrays
        cells, size = x.ravel(), min(1 + _AT_ONCE // (len(x) + 1), len(roots))
        starts = (np.arange(len(x)) * x.shape[1])[None].repeat(size, 0).ravel()

        def of_group(first: int) -> np.ndarray:
            node, depth = roots[first : first + size].repeat(len(x)), max(self.depths[first : first + size])
            node = _descended(_take, nodes, cells, starts[: len(node)], node, min(depth, _USUAL_DEPTH))
            for _ in range(_USUAL_DEPTH, depth, _FURTHER):
                (going,) = (_take(nodes[2], node) != node).nonzero()
                node[going] = _descended(_take, nodes, cells, starts[going], node[going], _FURTHER)
            return _take(leaf, node)

        groups = range(0, len(roots), size)
        if (threads := min(torch.get_num_threads(), len(groups), _MOST_THREADS)) == 1:
            return np.concatenate(list(map(of_group, groups)))
        with ThreadPoolExecutor(threads) as pool:
            return np.concatenate(list(pool.map(of_group, groups)))

    @cached_property
    def _arrays(self) -> list[np.ndarray]:
        """NumPy would widen 32-bit indices at each use."""
        roots, feature, child = (each.long() for each in (self.roots, self.feature, self.child))
        return [each.numpy() for each in (self.leaf, roots, feature, self.threshold, child)]

    @cached_property
    def _small_trees(self) -> SmallTrees | None:
        leaf, roots, feature, threshold, child = self._arrays
        if self.values.shape[1] > 1 or np.diff(roots, append=len(child)).max() > 2 * MOST_LEAVES:
            return None
        return SmallTrees(feature, threshold, child, self.values.numpy()[leaf, 0], roots)

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def state(self) -> dict[str, Any]:
        """Compressed, since most of a leaf's classes have a probability of 0, and most indices are small."""
        return {
            name: _packed(own) if isinstance(own, Tensor) else own
            for name, own in self.__getstate__().items()
        }

    @classmethod
    def of_state(cls, state: dict[str, Any]) -> "Forest":
        own: Any = {
            name: _unpacked(**each) if isinstance(each, dict) else each for name, each in state.items()
        }
        return cls(**own)


def _packed(tensor: Tensor) -> dict[str, Any]:
    deflated = torch.frombuffer(bytearray(isal_zlib.compress(tensor.numpy().tobytes())), dtype=torch.uint8)
    return {"deflated": deflated, "dtype": tensor.dtype, "shape": list(tensor.shape)}


def _unpacked(deflated: Tensor, dtype: torch.dtype, shape: list[int]) -> Tensor:
    return torch.frombuffer(bytearray(isal_zlib.decompress(deflated.numpy().data)), dtype=dtype).view(shape)


def is_plain(x: Tensor) -> bool:
    """Whether these are just numbers on the CPU, of which neither autograd nor an export keeps a record."""
    return x.is_cpu and not (x.requires_grad or torch.compiler.is_compiling() or torch.jit.is_tracing())


def _descended(
    take: Callable[[Any, Any], Any], nodes: Sequence[Any], cells: Any, start: Any, node: Any, depth: int
) -> Any:
    """Each `node` moved down to its leaf, by the row that begins at its `start` among the `cells`."""
    feature, threshold, child = nodes
    for _ in range(depth):
        node = take(child, node) + (take(cells, take(feature, node) + start) > take(threshold, node))
    return node


def _select(values: Tensor, places: Tensor) -> Tensor:
    return values.index_select(0, places)


def _take(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    return values.take(places, mode="wrap")  # the fastest mode


def _in_pairs(tree: Tree, root: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The nodes in an order in which siblings are neighbours."""
    splits = tree.left >= 0
    order = np.append(0, np.column_stack([tree.left[splits], tree.right[splits]]))
    child = np.where(splits[order], (2 * splits.cumsum() - 1)[order], np.arange(len(order)))
    feature, threshold = np.where(splits, tree.feature, 0), np.where(splits, tree.threshold, np.inf)
    return feature[order], threshold[order], child + root, np.where(splits[:, None], 0, tree.values)[order]
