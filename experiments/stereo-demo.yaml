# Learned stereo on a pair that comes with scikit-image: train on its top, test on its bottom.
model:
  kind: stereo
  matching: [colour, birchfield-tomasi, gradient, census]
  small_jumps: true
  gradient_bins: 6
  occlusions: true
data:
  synthetic: {shrink: 2, strips: 2}
train:
  loss: tolerance
  mu: 1
