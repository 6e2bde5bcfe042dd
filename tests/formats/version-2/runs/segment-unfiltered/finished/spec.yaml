# Written by mrflearn 0.2.0. Running this file repeats the run.
format_version: 2
name: spec
model:
  kind: segment
  labels: null
  classes: null
  ignore: 255
  exif: null
  dimensions: null
  spacing: null
  intensity: null
  neighbours: null
  filters: []
  pairwise: null
  constraint: none
  reach: null
  superpixels: []
  max_size: null
  confidence: false
data:
  root: ../..
  train: data/scored
  validation: null
  test: data/scored
  synthetic: null
train:
  method: adaptive
  decomposition: auto
  regularizer: l2
  mu: 1.0
  loss: hamming
  loss_limit: 1.0
  class_weights: equal
  clique_loss: 0.0
  unknown: null
  rounds: 3
  epochs: 60
  max_seconds: null
  tolerance: 0.0
  gap: null
  step: 1.0
  subsets: 2
  seed: 0
  crops: null
  folds: 3
  checkpoint_seconds: 1.0e-09
infer:
  method: dual-decomposition
  iterations: 1000
  tolerance: 0.004
