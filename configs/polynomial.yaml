# A cubic fitted with just its own four features: a healthy fit.
model:
  class_path: lit_d2l.PolynomialRegression
data:
  class_path: lit_d2l.PolynomialDataModule
