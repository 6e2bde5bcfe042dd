data:
  root: ..
  test: data/chains.npz
  train: data/chains.npz
model:
  kind: graph
  pairwise: full
train:
  checkpoint_seconds: 1.0e-09
  epochs: 60
  tolerance: 0
