data:
  root: ..
  test: data/photos
  train: data/photos
model:
  colour: opponent
  data_term: learned
  guide_bins: 2
  kind: denoise
  knots: 4
  levels: 8
  neighbours: 8
  smoothing: auto
train:
  checkpoint_seconds: 1.0e-09
  epochs: 60
  mu: 1
  tolerance: 0
