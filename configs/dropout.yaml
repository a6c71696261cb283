# Fashion-MNIST by a 784-256-256-10 net with dropout.
model:
  class_path: lit_d2l.DropoutMLP
data:
  class_path: lit_d2l.FashionMNISTDataModule
