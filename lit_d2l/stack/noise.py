"""A fold's random numbers, which are the same in a stack as alone, and shared by the fold's trials."""

import contextlib
import functools
import math
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from lit_d2l.seeding import Purpose, derive_seed, numpy_generator, seed_globally

_RANGE = 2**16


class Noise:
    """The streams of the folds with these `numbers`."""

    def __init__(self, seed: int, numbers: Sequence[int], device: torch.device, rank: int = 0) -> None:
        self._seed, self._numbers, self._device, self._rank = seed, numbers, device, rank
        self._is_cpu = device.type == "cpu"
        self.begin(0)

    def begin(self, epoch: int) -> None:
        """Start the streams of an epoch, counted from 1; 0 is for the scoring that follows training."""
        self._epoch = epoch
        self._states: dict[int, list[Any]] = {}
        self._streams: dict[tuple[int, int], Any] = {}

    def seed(self, fold: int) -> None:
        seed_globally(self._seed, self._numbers[fold], self._epoch, self._rank)

    def torch_state(self) -> list[Tensor]:
        return [torch.get_rng_state(), *([torch.cuda.get_rng_state(self._device)] if self._is_cuda else [])]

    @property
    def _is_cuda(self) -> bool:
        return self._device.type == "cuda" and torch.cuda.is_initialized()

    def set_torch_state(self, state: list[Tensor]) -> None:
        torch.set_rng_state(state[0])
        if state[1:]:
            torch.cuda.set_rng_state(state[1], self._device)

    @contextlib.contextmanager
    def turn(self, fold: int, torch_only: bool = False) -> Iterator[None]:
        """Give the global generators the states that they would have if this fold trained alone."""
        if fold not in self._states:
            self.seed(fold)
            self._states[fold] = [self.torch_state(), random.getstate(), np.random.get_state()]
        state = self._states[fold]
        self.set_torch_state(state[0])
        if not torch_only:
            random.setstate(state[1])
            np.random.set_state(state[2])
        yield
        state[0] = self.torch_state()
        if not torch_only:
            state[1:] = random.getstate(), np.random.get_state()

    def masks(self, folds: range, site: int, shape: Sequence[int], dtype: Any, rates: "Rates") -> Tensor:
        """Inverted dropout's factors as `(folds, rates, *shape)`, for the `site`th dropout in a step.

        Each is cut from 16 random bits, which takes a tenth of the time of torch's own.
        """
        count = math.prod(shape)
        words = self._words([self._stream(fold, site) for fold in folds], -(-count // 4))
        bits = words.view(torch.int16)[..., :count]
        masks = bits.new_empty((len(folds), len(rates.scales), count), dtype=torch.float32)
        torch.ge(bits.float(), rates.thresholds, out=masks)  # which is vectorised only if all types agree
        return masks.to(dtype).mul_(rates.scales).view(len(folds), -1, *shape)

    def _stream(self, fold: int, site: int) -> Any:
        if (fold, site) not in self._streams:
            place = self._seed, Purpose.NOISE, self._numbers[fold], self._epoch, self._rank, site
            self._streams[fold, site] = (
                numpy_generator(*place).bit_generator  # several times as fast as torch's
                if self._is_cpu
                else torch.Generator(self._device).manual_seed(derive_seed(*place))
            )
        return self._streams[fold, site]

    def _words(self, streams: list[Any], count: int) -> Tensor:
        """`(streams, 1, count)` of 64 random bits each."""
        if self._is_cpu:
            drawn = np.concatenate([stream.random_raw(count) for stream in streams])
            return torch.from_numpy(drawn.view(np.int64).reshape(len(streams), 1, count))
        words = torch.empty(len(streams), 1, count, dtype=torch.int64, device=self._device)
        for own, stream in zip(words, streams, strict=True):
            own.random_(-(2**63), None, generator=stream)
        return words


class Rates:
    """Rates of dropout, each rounded to a multiple of 2⁻¹⁶."""

    def __init__(self, rates: Sequence[float], dtype: torch.dtype, device: torch.device) -> None:
        dropped = [round(rate * _RANGE) for rate in rates]
        thresholds = [[min(count, _RANGE - 1) - _RANGE // 2] for count in dropped]
        scales = [[_RANGE / (_RANGE - count) if count < _RANGE else 0] for count in dropped]
        self.thresholds = torch.tensor(thresholds, dtype=torch.float32, device=device)
        self.scales = torch.tensor(scales, dtype=dtype, device=device)


class OwnDropout(TorchFunctionMode):
    """Has `F.dropout` take its mask from `mask(site, x, rate)`, which may give None for no mask.

    Attributes:
        site: How many it has served in this step.
    """

    def __init__(self, mask: Callable[[int, Tensor, float], Tensor | None], seed: int | None = None) -> None:
        super().__init__()
        self._mask, self.site, self._seed = mask, 0, torch.initial_seed() if seed is None else seed

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is not F.dropout or not self._serves(args[0], **kwargs):
            return function(*args, **kwargs or {})
        self.site += 1
        mask = self._mask(self.site, args[0], kwargs["p"])
        return args[0] if mask is None else args[0].mul_(mask) if kwargs["inplace"] else args[0] * mask

    def _serves(self, x: Tensor, p: Any, training: bool, inplace: bool) -> bool:
        """Activation checkpointing draws each mask twice, and a step that seeds wants torch's own numbers."""
        is_checkpointed = torch._C._autograd._top_saved_tensors_default_hooks(True) is not None
        is_plain = type(x) in (Tensor, torch.nn.Parameter) and x.is_floating_point() and not x.is_nested
        is_ours = torch.is_grad_enabled() and not is_checkpointed and torch.initial_seed() == self._seed
        return training and is_plain and is_ours and isinstance(p, int | float) and 0 <= p <= 1


class LoneNoise(Noise):
    """One fold's, in a stock Trainer.

    Looking for dropout in every torch call costs a tenth of a small step. So `nn.Dropout` layers are served
    directly, and the search goes on past an epoch's first step only if that found some other.
    """

    _mode: OwnDropout | None = None

    def begin_epoch(self, epoch: int, module: nn.Module) -> None:
        """Checkpoints hold no random state, so this is what makes a resumed run draw the same numbers."""
        self.begin(epoch)
        self.seed(0)
        self._is_searching, self._torch_seed = True, torch.initial_seed()
        plain = (
            layer for layer in module.modules() if type(layer) is nn.Dropout and "forward" not in vars(layer)
        )
        self._layers = {layer: functools.partial(self._through, layer) for layer in plain}

    def begin_step(self) -> None:
        self._mode, self._by_layers = OwnDropout(self._mask, self._torch_seed), 0
        for layer, forward in self._layers.items():
            vars(layer)["forward"] = forward
        if self._is_searching:
            self._mode.__enter__()

    def end_step(self) -> None:
        mode, self._mode = self._mode, None
        for layer in self._layers if mode else ():
            vars(layer).pop("forward", None)
        if mode and self._is_searching:
            mode.__exit__(None, None, None)
            self._is_searching = mode.site > self._by_layers

    def _through(self, layer: nn.Dropout, input: Tensor) -> Tensor:
        if (mode := self._mode) is None:  # a copy of the layer has outlived the step
            return nn.Dropout.forward(layer, input)
        before, settings = mode.site, {"p": layer.p, "training": layer.training, "inplace": layer.inplace}
        result = mode.__torch_function__(F.dropout, (), (input,), settings)
        self._by_layers += mode.site - before
        return result

    def __deepcopy__(self, _: Any) -> "LoneNoise":
        return self

    def _mask(self, site: int, x: Tensor, rate: float) -> Tensor | None:
        if not rate:
            return None
        return self.masks(range(1), site, x.shape, x.dtype, _one_rate(rate, x.dtype, x.device))[0, 0]


@functools.lru_cache(32)
def _one_rate(rate: float, dtype: torch.dtype, device: torch.device) -> Rates:
    return Rates([rate], dtype, device)
