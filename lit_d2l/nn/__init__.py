"""Layers, initialisers, losses and optimizers for stacks of members: plain torch."""
