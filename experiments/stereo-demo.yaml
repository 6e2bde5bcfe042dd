# Stereo on a pair that comes with scikit-image: train on its top, test on its bottom.
model:
  kind: stereo
data:
  synthetic: {shrink: 1, strips: 2}
train:
  crops: {size: [48, 64], count: 6}
