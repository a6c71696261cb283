# Kaggle's house prices by a blend of small nets and trees on the log price.
model:
  class_path: lit_d2l.TableModel
  init_args:
    trees: true
    shares: equal # of the variants
    variants: # a few houses sold far below their worth, and the Huber loss keeps them from steering
      - {lr: 0.025, shrink: 8, dropout: 0.3, input_l1: 0, column_l1: 2, ramp_gain: 1, huber: 0.3}
      - {lr: 0.05, shrink: 8, dropout: 0.1, input_l1: 0.3, column_l1: 0, ramp_gain: 0.15, init_gain: 0.25, huber: 0.15}
      - {lr: 0.037, shrink: 1, dropout: 0.1, input_l1: 0.5, column_l1: 6, ramp_gain: 1.2, deep_gain: 0.3, huber: 3}
      - {lr: 0.025, shrink: 20, dropout: 0, input_l1: 0, column_l1: 0, ramp_gain: 0.15, huber: 0.3}
data:
  class_path: lit_d2l.KaggleHouseDataModule
  init_args:
    features: robust
    ramps: 8
    scale_target: true
cv:
  bags: 2
  final: refit
