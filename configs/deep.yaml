# Twenty hidden layers, which train only from the right initial weights: see study gradients.
model:
  class_path: lit_d2l.DropoutMLP
  init_args:
    lr: 0.01
    depth: 20
    width: 64
    activation: tanh
    dropout: 0.0
data:
  class_path: lit_d2l.XORDataModule
trainer:
  max_epochs: 30
early_stopping: null # the loss is flat for the first epochs
