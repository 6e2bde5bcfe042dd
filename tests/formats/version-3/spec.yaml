# Written by mrflearn 0.3.0. Running this file repeats the run.
format_version: 3
name: spec
model:
  kind: denoise
  labels: 6
  constraint: none
  knots: null
  levels: null
  neighbours: 4
  data_term: absolute
  guide_bins: 1
  colour: rgb
  smoothing: 1.0
data:
  root: ../../reference/denoise-l2
  train: train
  validation: null
  test: train
  synthetic: null
train:
  method: adaptive
  decomposition: auto
  regularizer: l2
  mu: 1.0
  standardize: null
  loss: hamming
  loss_limit: 1.0
  class_weights: equal
  clique_loss: 0.0
  unknown: null
  rounds: 3
  epochs: 5
  max_seconds: null
  tolerance: 0.001
  gap: null
  step: 1.0
  subsets: 2
  seed: 0
  crops: null
  folds: 3
  checkpoint_seconds: 60.0
infer:
  method: dual-decomposition
  iterations: 1000
  tolerance: 0.004
