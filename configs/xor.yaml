# Two classes that no linear model can separate, and a small hidden layer can.
model:
  class_path: lit_d2l.DropoutMLP
  init_args:
    depth: 1
    width: 16
    dropout: 0.0
data:
  class_path: lit_d2l.XORDataModule
trainer:
  max_epochs: 100
