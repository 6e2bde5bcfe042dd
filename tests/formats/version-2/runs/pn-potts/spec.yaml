data:
  root: ..
  test: data/fields/train
  train: data/fields/train
model:
  kind: pn-potts
train:
  checkpoint_seconds: 1.0e-09
  epochs: 60
  tolerance: 0
