data:
  root: ..
  test: data/whole.npz
  train: data/whole.npz
model:
  kind: graph
train:
  checkpoint_seconds: 1.0e-09
  epochs: 60
  regularizer: l1
  tolerance: 0
