"""The same training in plain torch, for comparison with a member of a stack."""

import numpy as np
import torch
from torch import nn

from lit_d2l.data.splitting import Split
from lit_d2l.learners.building import ready_module


def uneven_folds(count, sizes):
    """Splits whose training sets have the given sizes."""
    generator = np.random.default_rng(0)
    orders = [generator.permutation(count) for _ in sizes]
    return [
        Split(o[:n], o[n:], o[n:], fold, fold) for fold, (o, n) in enumerate(zip(orders, sizes, strict=True))
    ]


def batches_of(recipe, split):
    """The split's own plain loader."""
    return recipe.data.fold(split).train_dataloader()


def plain_twin(recipe, split, activation=nn.ReLU):
    """torch's own layers, holding the member's initial weights."""
    net = ready_module(recipe, recipe.data.fold(split)).net
    layers = [nn.Flatten()]
    for block in net.hidden:
        layers.append(_linear(block.linear))
        layers += [nn.BatchNorm1d(layers[-1].out_features)] if block.norm else []
        layers.append(activation())
    return nn.Sequential(*layers, _linear(net.output)).double()


def _linear(ours):
    layer = nn.Linear(ours.in_features, ours.out_features, bias=ours.bias is not None)
    with torch.no_grad():
        layer.weight.copy_(ours.weight)
        if layer.bias is not None:
            layer.bias.zero_()
    return layer


def weights_of(twin):
    return [layer.weight for layer in twin if isinstance(layer, nn.Linear)]


def decay_groups(twin, decay):
    weights = weights_of(twin)
    others = [p for p in twin.parameters() if all(p is not w for w in weights)]
    return [{"params": weights, "weight_decay": decay}, {"params": others, "weight_decay": 0}]


def train_twin(
    twin, loader, optimizer, epochs, loss=None, before_step=None, after_step=None, after_epoch=None
):
    loss = loss or (lambda output, y: nn.functional.mse_loss(output, y.double()))
    for _ in range(epochs):
        twin.train()
        for x, y in loader:
            optimizer.zero_grad()
            loss(twin(x.double()), y).backward()
            for action in (before_step, optimizer.step, after_step):
                if action:
                    action()
        if after_epoch:
            after_epoch()


def assert_same_weights(fit, twin, tolerance=1e-9):
    for mine, theirs in zip(fit.model.module.weights, weights_of(twin), strict=True):
        torch.testing.assert_close(mine.detach().double(), theirs.detach(), rtol=tolerance, atol=tolerance)
    if twin[-1].bias is not None:
        bias = fit.model.module.net.output.bias.detach().double()
        torch.testing.assert_close(bias, twin[-1].bias.detach(), rtol=tolerance, atol=tolerance)
