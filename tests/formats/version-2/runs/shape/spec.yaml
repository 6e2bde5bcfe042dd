data:
  root: ..
  test: data/shapes/train
  train: data/shapes/train
model:
  control_points: 6
  kind: shape
train:
  checkpoint_seconds: 1.0e-09
  epochs: 60
  mu: 100
  tolerance: 0
