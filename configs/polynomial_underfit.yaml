# The same cubic fitted with a straight line: underfitting.
model:
  class_path: lit_d2l.PolynomialRegression
data:
  class_path: lit_d2l.PolynomialDataModule
  init_args:
    features: 2
