# Stereo for street scenes. Point --data at a folder that holds the KITTI folders train/ and test/.
# docs/stereo.md shows how to split the official download instead.
model:
  kind: stereo
data:
  root: data/kitti2015
  train: train
  test: test
