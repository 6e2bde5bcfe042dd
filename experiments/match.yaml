# The weights that `mrflearn match` uses. Point --data at a folder that holds these Middlebury scenes, and copy
# weights.npz to mrflearn/shipped/match.npz. KITTI, Pipes and Playroom stay out, to check them on.
model:
  kind: stereo
  augment: true
data:
  root: data
  train:
    - middeval3/Motorcycle
    - middeval3/Piano
    - middeval3/Shelves
    - middlebury2003/teddy
    - middlebury2005/Art
    - middlebury2005/Books
    - middlebury2006/Aloe
train:
  loss_limit: 1  # This truth is exact.
  crops: {size: [48, 64], count: 16}
