# Fashion-MNIST to 89% in a few seconds.
model:
  class_path: lit_d2l.DropoutMLP
  init_args:
    width: 128 # for the same seconds, five epochs of this beat three of 256
    batch_norm: true
    activation: gelu
    dropout: 0.0 # too few epochs to overfit
    label_smoothing: 0.1
    init: torch
    optimizer: adamw
    lr: 0.02
    weight_decay: 0.05
    schedule: triangle
data:
  class_path: lit_d2l.FashionMNISTDataModule
  init_args:
    normalize: true
trainer:
  max_epochs: 5
early_stopping: null # the schedule makes the last epoch the best
