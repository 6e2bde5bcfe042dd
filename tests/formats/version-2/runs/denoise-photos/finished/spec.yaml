# Written by mrflearn 0.2.0. Running this file repeats the run.
format_version: 2
name: spec
model:
  kind: denoise
  labels: 256
  constraint: none
  knots: 4
  levels: 8
  neighbours: 8
  data_term: learned
  guide_bins: 2
  colour: opponent
  smoothing: auto
data:
  root: ../..
  train: data/photos
  validation: null
  test: data/photos
  synthetic: null
train:
  method: adaptive
  decomposition: auto
  regularizer: l2
  mu: 1.0
  loss: squared
  loss_limit: 2.0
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
