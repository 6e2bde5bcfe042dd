data:
  root: ..
  test: data/plain
  train: data/plain
model:
  kind: segment
  superpixels:
  - 4
train:
  checkpoint_seconds: 1.0e-09
  epochs: 60
  tolerance: 0
