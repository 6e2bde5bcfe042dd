# Written by mrflearn 0.2.0. Running this file repeats the run.
format_version: 2
name: spec
model:
  kind: graph
  labels: null
  pairwise: potts
  constraint: none
  weigh_costs: false
data:
  root: ../..
  train: data/grids.npz
  validation: null
  test: data/grids.npz
  synthetic: null
train:
  method: adaptive
  decomposition: auto
  regularizer: l2
  mu:
  - 1.0
  - 10.0
  loss: hamming
  loss_limit: 1.0
  class_weights: equal
  clique_loss: 0.0
  unknown: null
  rounds: 3
  epochs: 30
  max_seconds: null
  tolerance: 0.0
  gap: null
  step: 1.0
  subsets: 2
  seed: 0
  crops: null
  folds: 2
  checkpoint_seconds: 1.0e-09
infer:
  method: dual-decomposition
  iterations: 1000
  tolerance: 0.004
