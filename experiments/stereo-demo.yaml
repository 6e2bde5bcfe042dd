# The paper's stereo model on a pair that comes with scikit-image: train on its top, test on its bottom.
model:
  kind: stereo
data:
  synthetic: {shrink: 2, strips: 2}
