# Stereo on scenes of Middlebury 2014. Point --data at MiddEval3's quarter-size trainingQ/, with its truth.
model:
  kind: stereo
data:
  root: data/middeval3
  train: [Motorcycle, Piano, Shelves]
  test: [Pipes, Playroom]
infer:
  iterations: 8  # More accurate at outlines than the default, and slower.
