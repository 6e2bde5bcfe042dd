# Stereo with every part learned, from the same two scenes as in the paper.
# Get the scenes with `mrflearn fetch-data middlebury`, or point --data at a copy.
model:
  kind: stereo
  energy: paper
  matching: [colour, birchfield-tomasi, gradient, census]
  small_jumps: true
  gradient_bins: 6
  occlusions: true
data:
  root: data/middlebury2001
  train: [tsukuba, map]
  test: [venus, sawtooth, bull, poster]
train:
  loss: tolerance
  mu: 300  # Better than 1, which smooths too much, on the scenes Books, Aloe and Cloth3.
