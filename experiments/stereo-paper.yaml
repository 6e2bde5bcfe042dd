# The paper's second experiment: learn the penalty f(gradient) for a jump in disparity from two scenes.
# Get the scenes with `mrflearn fetch-data middlebury`, or point --data at a copy.
model:
  kind: stereo
  energy: paper
data:
  root: data/middlebury2001
  train: [tsukuba, map]
  test: [venus, sawtooth, bull, poster]
