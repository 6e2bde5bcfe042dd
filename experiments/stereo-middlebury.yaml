# Stereo on scenes of Middlebury 2014. Point --data at MiddEval3's quarter-size trainingQ/, with its truth.
model:
  kind: stereo
data:
  root: data/middeval3
  train: [Motorcycle, Piano, Shelves]
  test: [Pipes, Playroom]
train:
  loss_limit: 1  # This truth is exact.
