# A wide net with dropout on 1,000 images; study curve compares it with a narrow one without.
model:
  class_path: lit_d2l.DropoutMLP
  init_args:
    lr: 0.1
    schedule: cosine # so that the last epoch, which a study scores, is not one of SGD's bad ones
    width: 512
    dropout: 0.5
    input_dropout: 0.2
data:
  class_path: lit_d2l.FashionMNISTDataModule
  init_args:
    images: 5000
    val_fraction: 0.8
    batch_size: 50
    normalize: true
trainer:
  max_epochs: 150
early_stopping: null
study:
  variants:
    wide with dropout: {}
    wide without: {model: {dropout: 0.0, input_dropout: 0.0}}
    narrow without: {model: {width: 32, dropout: 0.0, input_dropout: 0.0}}
