data:
  root: ..
  test: &id001
  - labels: 8
    left: data/pair/left.png
    name: pair
    right: data/pair/right.png
    truth: data/pair/truth.pfm
  train: *id001
model:
  energy: paper
  kind: stereo
train:
  checkpoint_seconds: 1.0e-09
  epochs: 60
  tolerance: 0
