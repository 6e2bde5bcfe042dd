# Written by mrflearn 0.2.0. Running this file repeats the run.
format_version: 2
name: spec
model:
  kind: stereo
  energy: real-scenes
  labels: null
  min_disparity: null
  gradient_bins: null
  rig_offset: true
  constraint: decreasing
  matching: []
  small_jumps: false
  occlusions: false
data:
  root: ../..
  train:
  - scale: null
    unknown: null
    labels: 8
    min_disparity: null
    name: pair
    left: data/pair/left.png
    right: data/pair/right.png
    truth: data/pair/truth.pfm
    mask: null
  validation: null
  test:
  - scale: null
    unknown: null
    labels: 8
    min_disparity: null
    name: pair
    left: data/pair/left.png
    right: data/pair/right.png
    truth: data/pair/truth.pfm
    mask: null
  synthetic: null
train:
  method: adaptive
  decomposition: auto
  regularizer: l2
  mu: 1.0
  loss: tolerance
  loss_limit: 3.0
  class_weights: equal
  clique_loss: 0.0
  unknown: latent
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
  iterations: 3
  tolerance: 0.004
