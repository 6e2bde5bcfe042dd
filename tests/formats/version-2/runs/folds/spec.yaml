data:
  root: ..
  test: data/grids.npz
  train: data/grids.npz
model:
  kind: graph
train:
  checkpoint_seconds: 1.0e-09
  epochs: 30
  folds: 2
  mu:
  - 1
  - 10
  tolerance: 0
