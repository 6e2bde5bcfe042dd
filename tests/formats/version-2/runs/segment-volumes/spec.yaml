data:
  root: ..
  test: data/volumes
  train: data/volumes
model:
  kind: segment
train:
  checkpoint_seconds: 1.0e-09
  crops:
    count: 3
    size:
    - 4
    - 4
    - 4
  epochs: 60
  tolerance: 0
