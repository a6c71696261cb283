import math

import numpy as np
import pytest
import torch
from torch import nn

from lit_d2l import DropoutMLP, WeightDecayRegression
from lit_d2l.nn.augmentation import augment
from lit_d2l.nn.matmul import WORTHWHILE, fast_matmuls
from lit_d2l.nn.task import Task


def built(module, inputs, outputs=1, trials=({},)):
    module.arrange(0, [0], trials)
    module.build(Task(inputs, outputs))
    return module


def test_the_textbook_net_has_its_shape():
    module = DropoutMLP()
    assert module(torch.rand(3, 1, 28, 28)).shape == (3, 10)
    assert [tuple(w.shape[1:]) for w in module.weights] == [(256, 784), (256, 256), (10, 256)]


def test_dropout_is_inverted_at_each_members_own_rate():
    rates = [0.0, 0.2, 0.5, 1.0]
    module = built(DropoutMLP(), 4, trials=[{"dropout": [rate, 0.0]} for rate in rates])
    dropout, ones = module.net.hidden[0].dropout, torch.ones(len(rates), 200, 500)
    for rate, dropped in zip(rates, dropout(ones, module.draws), strict=True):
        assert (dropped == 0).float().mean().item() == pytest.approx(rate, abs=0.01)
        assert dropped.max().item() == pytest.approx(0 if rate == 1 else 1 / (1 - rate), rel=1e-4)
    assert module.net.hidden[1].dropout is None
    assert torch.equal(dropout.eval()(ones, module.draws), ones)


def test_input_noise_has_each_members_own_spread():
    module = built(WeightDecayRegression(), 4, trials=[{"input_noise": 0.0}, {"input_noise": 0.5}])
    noisy = module.net.noise(torch.ones(1, 4, 20_000), module.draws)
    assert noisy.mean((1, 2)).tolist() == pytest.approx([1, 1], abs=0.01)
    assert noisy.std((1, 2)).tolist() == pytest.approx([0, 0.5], abs=0.01)


@pytest.mark.parametrize(
    ("init", "variance", "is_bounded"),
    [
        ("xavier_uniform", 2 / 500, True),
        ("xavier_normal", 2 / 500, False),
        ("kaiming_uniform", 2 / 400, True),
        ("kaiming_normal", 2 / 400, False),
        ("torch", 1 / 1200, True),
        ("normal", 0.01**2, False),
    ],
)
def test_initial_weights(init, variance, is_bounded):
    weight = built(DropoutMLP(init=init, depth=0), 400, 100).weights[0]
    assert weight.var().item() == pytest.approx(variance, rel=0.03)
    assert (weight.abs().max().item() <= 1.0001 * math.sqrt(3 * variance)) == is_bounded


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("relu", torch.relu),
        ("sigmoid", torch.sigmoid),
        ("tanh", torch.tanh),
        ("gelu", nn.functional.gelu),
        ("silu", nn.functional.silu),
        ("rescaled_sigmoid", lambda x: 2 * torch.tanh(x / 2)),
    ],
)
def test_activations_and_the_residual_path(name, function):
    module, x = (
        built(DropoutMLP(width=[4, 4], activation=name, residual=True), 3, 2).eval(),
        torch.randn(5, 3),
    )
    first, second, last = (weight[0] for weight in module.weights)
    hidden = function(x @ first.T)
    torch.testing.assert_close(module(x), (hidden + function(hidden @ second.T)) @ last.T)


IMAGES = torch.randint(
    1, 256, (400, 1, 10, 10), dtype=torch.uint8, generator=torch.Generator().manual_seed(0)
)
CHOICES = np.random.default_rng(0).random((400, 8), np.float32)


def test_flip_mirrors_half_the_images():
    flipped = augment(IMAGES, CHOICES, flip=True, shift=0, erase=0)
    mirrored, same = ((flipped == other).flatten(1).all(1) for other in (IMAGES.flip(-1), IMAGES))
    assert (mirrored ^ same).all()
    assert mirrored.float().mean().item() == pytest.approx(0.5, abs=0.1)


def test_shift_reaches_every_offset_and_fills_with_black():
    shifted, padded = (
        augment(IMAGES, CHOICES, flip=False, shift=1, erase=0),
        nn.functional.pad(IMAGES, [1] * 4),
    )
    crops = [padded[..., top : top + 10, left : left + 10] for top in range(3) for left in range(3)]
    matches = torch.stack([(shifted == crop).flatten(1).all(1) for crop in crops])
    assert (matches.sum(0) == 1).all()
    assert matches.any(1).all()


def test_erase_blanks_one_box():
    erased = augment(IMAGES, CHOICES, flip=False, shift=0, erase=0.5)
    blank = (erased == 0)[:, 0]
    assert torch.equal(erased[erased > 0], IMAGES[erased > 0])
    assert torch.equal(blank, blank.any(2, keepdim=True) & blank.any(1, keepdim=True))
    assert blank.flatten(1).any(1).float().mean().item() == pytest.approx(0.5, abs=0.1)


def test_fast_matmuls_keep_float32_precision_and_leave_no_trace():
    a, b, before = (
        torch.randn(3, 256, 784),
        torch.randn(3, 256, 784).mT,
        torch.backends.mkldnn.matmul.fp32_precision,
    )
    with fast_matmuls(WORTHWHILE):
        product = a @ b
    torch.testing.assert_close(product.double(), a.double() @ b.double(), atol=1e-3, rtol=0)
    assert torch.backends.mkldnn.matmul.fp32_precision == before
