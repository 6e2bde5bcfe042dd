# Refine simulated coarse scores, on crops of a photograph. For your own, give --data DIR with train/ and test/.
model:
  kind: segment
  classes: [background, motorcycle]
data:
  synthetic: {scene: motorcycle, train: 8, test: 4, size: 256, stride: 16}
