# Synthetic leaves, bent and turned, among clutter and partly hidden. Needs no download.
model:
  kind: shape
data:
  synthetic: {form: leaf, train: 20, test: 10}
