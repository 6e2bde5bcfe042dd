data:
  root: ..
  test: data/grids.npz
  train: data/grids.npz
model:
  kind: graph
  pairwise: symmetric
train:
  checkpoint_seconds: 1.0e-09
  epochs: 60
  tolerance: 0
