"""The same training in plain torch, for comparison with a member of a stack."""

import numpy as np
import torch
from torch import nn

from lit_d2l.data.splitting import Split
from lit_d2l.selection.predictor import build_stack


def uneven_folds(count, sizes):
    """Splits whose training sets have the given sizes."""
    generator = np.random.default_rng(0)
    orders = [generator.permutation(count) for _ in sizes]
    return [
        Split(o[:n], o[n:], o[n:], fold, fold) for fold, (o, n) in enumerate(zip(orders, sizes, strict=True))
    ]


def batches_of(job, split):
    """The split's own plain loader."""
    return job.data.feeding([split], "plain").train_dataloader()


def plain_twin(job, split, activation=nn.ReLU):
    """torch's own layers, holding the member's initial weights."""
    net = build_stack(job, [split.number]).net
    layers = [nn.Flatten()]
    for block in net.hidden:
        layers.append(_linear(block.linear))
        layers += [nn.BatchNorm1d(layers[-1].out_features)] if block.norm else []
        layers.append(activation())
    return nn.Sequential(*layers, _linear(net.output)).double()


def _linear(stacked):
    _, outputs, inputs = stacked.weight.shape
    layer = nn.Linear(inputs, outputs, bias=stacked.bias is not None)
    with torch.no_grad():
        layer.weight.copy_(stacked.weight[0])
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
    ours = [tensor[0] for name, tensor in fit.weights.items() if name.endswith("weight")]
    for mine, theirs in zip(ours, weights_of(twin), strict=True):
        torch.testing.assert_close(mine.double(), theirs.detach(), rtol=tolerance, atol=tolerance)
    if twin[-1].bias is not None:
        bias = fit.weights["net.output.bias"][0, :, 0].double()
        torch.testing.assert_close(bias, twin[-1].bias.detach(), rtol=tolerance, atol=tolerance)
