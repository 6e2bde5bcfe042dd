# Photographs of hands with 56 landmarks (Stegmann and Gomez): train on three people, test on a fourth.
# Point --data at a folder with train/ and test/, each holding images/ and landmarks/.
model:
  kind: shape
data:
  root: data/hands
  train: train
  test: test
