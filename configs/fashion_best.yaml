# Fashion-MNIST past 91.5% with an MLP, in a few minutes.
model:
  class_path: lit_d2l.DropoutMLP
  init_args:
    width: 512
    batch_norm: true
    activation: gelu
    dropout: 0.1
    label_smoothing: 0.1
    init: torch
    optimizer: adamw
    lr: 0.005
    weight_decay: 0.05
    schedule: triangle
data:
  class_path: lit_d2l.FashionMNISTDataModule
  init_args:
    normalize: true
    flip: true
    shift: 1
    batch_size: 512
trainer:
  max_epochs: 180
early_stopping: null # the schedule makes the last epoch the best
