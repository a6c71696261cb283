# Twenty features by gradient descent, which hardly overfits even in 1,500 epochs.
model:
  class_path: lit_d2l.PolynomialRegression
data:
  class_path: lit_d2l.PolynomialDataModule
  init_args:
    features: 20
trainer:
  max_epochs: 1500
early_stopping: null
