data:
  root: ..
  test: data/scored
  train: data/scored
model:
  filters: []
  kind: segment
train:
  checkpoint_seconds: 1.0e-09
  epochs: 60
  tolerance: 0
