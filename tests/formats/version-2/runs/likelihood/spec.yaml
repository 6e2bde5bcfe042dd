data:
  root: ..
  test: data/denoise/train
  train: data/denoise/train
model:
  kind: denoise
  labels: 8
train:
  checkpoint_seconds: 1.0e-09
  epochs: 60
  method: likelihood
  mu: 1
  tolerance: 0
