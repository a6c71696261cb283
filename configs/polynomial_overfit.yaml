# Twenty features fitted exactly, by least squares: overfitting.
model:
  class_path: lit_d2l.PolynomialRegression
  init_args:
    solver: exact
data:
  class_path: lit_d2l.PolynomialDataModule
  init_args:
    features: 20
early_stopping: null
