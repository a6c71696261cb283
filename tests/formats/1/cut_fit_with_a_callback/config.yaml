# Written by lit-d2l. Give it to --config to run the same again.
seed_everything: 0
model:
  class_path: lit_d2l.DropoutMLP
  init_args:
    lr: 0.02
    optimizer: adam
    momentum: 0.0
    nesterov: false
    betas:
    - 0.9
    - 0.999
    schedule: cosine
    schedule_epochs: 10
    schedule_factor: 0.1
    weight_decay: 0.0
    decay: optimizer
    l1: 0.0
    max_norm: null
    normalize_gradients: false
    label_smoothing: 0.0
    huber: null
    depth: 2
    width: 6
    activation: relu
    dropout: 0
    input_dropout: 0.0
    input_noise: 0.0
    batch_norm: true
    residual: false
    bias: true
    init: xavier_uniform
    init_std: 0.01
    solver: gradient
data:
  class_path: lit_d2l.XORDataModule
  init_args:
    batch_size: 50
    val_fraction: null
    test_fraction: 0.0
    folds: null
    fold: 0
    seed: null
    noise: 0.0
    train_rows: 400
    val_rows: 400
    test_rows: 100
trainer:
  accelerator: cpu
  strategy: auto
  devices: 1
  num_nodes: 1
  precision: null
  logger: null
  callbacks:
  - class_path: lightning.pytorch.callbacks.timer.Timer
  fast_dev_run: false
  max_epochs: 9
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
