# 200 weights from 20 rows, held in check by weight decay.
model:
  class_path: lit_d2l.WeightDecayRegression
data:
  class_path: lit_d2l.SyntheticLinearDataModule
