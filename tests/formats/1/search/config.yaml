# Written by lit-d2l. Give it to --config to run the same again.
seed_everything: 0
model:
  class_path: lit_d2l.PolynomialRegression
  init_args:
    lr: 0.01
    optimizer: sgd
    momentum: 0.0
    nesterov: false
    betas:
    - 0.9
    - 0.999
    schedule: constant
    schedule_epochs: 10
    schedule_factor: 0.1
    weight_decay: 0.0
    decay: optimizer
    l1: 0.0
    max_norm: null
    normalize_gradients: false
    label_smoothing: 0.0
    huber: null
    depth: 0
    width: 256
    activation: relu
    dropout: 0.0
    input_dropout: 0.0
    input_noise: 0.0
    batch_norm: false
    residual: false
    bias: false
    init: torch
    init_std: 0.01
    solver: gradient
data:
  class_path: lit_d2l.PolynomialDataModule
  init_args:
    batch_size: 10
    val_fraction: null
    test_fraction: 0.0
    folds: null
    fold: 0
    seed: null
    noise: 0.1
    train_rows: 100
    val_rows: 100
    test_rows: 100
    features: 4
    max_features: 20
    weights:
    - 5.0
    - 1.2
    - -3.4
    - 5.6
trainer:
  accelerator: cpu
  strategy: auto
  devices: 1
  num_nodes: 1
  precision: null
  logger: null
  callbacks: null
  fast_dev_run: false
  max_epochs: 6
  min_epochs: null
  max_steps: -1
  min_steps: null
  max_time: null
  limit_train_batches: null
  limit_val_batches: null
  limit_test_batches: null
  limit_predict_batches: null
  overfit_batches: 0.0
  val_check_interval: null
  check_val_every_n_epoch: 1
  num_sanity_val_steps: null
  log_every_n_steps: null
  enable_checkpointing: null
  enable_progress_bar: false
  enable_model_summary: null
  accumulate_grad_batches: 1
  gradient_clip_val: null
  gradient_clip_algorithm: null
  deterministic: null
  benchmark: null
  inference_mode: true
  use_distributed_sampler: true
  profiler: null
  detect_anomaly: false
  barebones: false
  plugins: null
  sync_batchnorm: false
  reload_dataloaders_every_n_epochs: 0
  default_root_dir: null
  enable_autolog_hparams: true
  model_registry: null
early_stopping:
  patience: null
  monitor: null
  mode: null
  min_delta: 0.0
cv:
  folds: 2
  splitter: auto
  repeats: 1
  final: auto
  watch_fraction: null
  bags: 1
  monitor: null
  mode: null
search:
  space:
    model.lr:
      low: 0.001
      high: 0.1
      log: true
      points: 5
    model.weight_decay:
      low: 1.0e-05
      high: 1.0
      log: true
      points: 5
  sampler: bayes
  trials: 4
  minutes: null
  prune: true
  storage: null
  grace_seconds: 30
