# Written by mrflearn 0.2.0. Running this file repeats the run.
format_version: 2
name: spec
model:
  kind: denoise
  labels: 8
  constraint: none
  knots: null
  levels: null
  neighbours: 4
  data_term: absolute
  guide_bins: 1
  colour: rgb
  smoothing: 1.0
data:
  root: ../..
  train: data/denoise/train
  validation: null
  test: data/denoise/train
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
