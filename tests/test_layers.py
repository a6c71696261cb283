import math

import numpy as np
import pytest
import torch
from torch import nn

from lit_d2l import DropoutMLP, WeightDecayRegression
from lit_d2l.data.augmentation import augment
from lit_d2l.models.table_net import Dropouts
from lit_d2l.stack.matmul import fastest
from lit_d2l.stack.noise import Noise, Rates
from lit_d2l.task import Task


def built(module, inputs, outputs=1):
    module.build(Task(inputs, outputs))
    return module


def test_the_textbook_net_has_its_shape():
    module = DropoutMLP()
    assert module(torch.rand(3, 1, 28, 28)).shape == (3, 10)
    assert [tuple(w.shape) for w in module.weights] == [(256, 784), (256, 256), (10, 256)]


def test_dropout_is_inverted_at_each_members_own_rate():
    rates, cpu = [0.0, 0.2, 0.5, 1.0], torch.device("cpu")
    masks = Noise(0, [0, 1], cpu).masks(
        range(2), 1, (200, 500), torch.float32, Rates(rates, torch.float32, cpu)
    )
    for rate, mask in zip(rates, masks[0], strict=True):
        assert (mask == 0).float().mean().item() == pytest.approx(rate, abs=0.01)
        assert mask.max().item() == pytest.approx(0 if rate == 1 else 1 / (1 - rate), rel=1e-4)
    assert ((masks[0, 2] == 0) == (masks[1, 2] == 0)).float().mean().item() == pytest.approx(0.5, abs=0.01)


def test_each_variant_has_its_own_dropout():
    dropout, ones = Dropouts([0.0, 0.3, 1.0]), torch.ones(3, 200, 500)
    assert (dropout(ones) == 0).float().mean((1, 2)).tolist() == pytest.approx([0, 0.3, 1], abs=0.01)
    assert dropout(ones).mean((1, 2)).tolist() == pytest.approx([1, 1, 0], abs=0.01)
    assert torch.equal(dropout.eval()(ones), ones)


def test_input_noise_has_its_spread_only_in_training():
    noise, ones = built(WeightDecayRegression(input_noise=0.5), 4).net.noise, torch.ones(20_000, 4)
    assert (noise(ones).mean().item(), noise(ones).std().item()) == pytest.approx((1, 0.5), abs=0.01)
    assert torch.equal(noise.eval()(ones), ones)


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
    first, second, last = module.weights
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
    product = fastest(torch.ops.aten.bmm.default, (a, b))(a, b)
    torch.testing.assert_close(product.double(), a.double() @ b.double(), atol=1e-3, rtol=0)
    assert torch.backends.mkldnn.matmul.fp32_precision == before
