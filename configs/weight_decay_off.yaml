# 200 weights from 20 rows with no decay: overfitting.
model:
  class_path: lit_d2l.WeightDecayRegression
  init_args:
    weight_decay: 0.0
data:
  class_path: lit_d2l.SyntheticLinearDataModule
early_stopping: null
