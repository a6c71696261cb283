# Kaggle's house prices by a linear model, as in the textbook.
model:
  class_path: lit_d2l.LogRMSERegressor
data:
  class_path: lit_d2l.KaggleHouseDataModule
