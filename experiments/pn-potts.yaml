# The paper's higher-order experiment: recover the weights of Pⁿ Potts cliques from the labellings they give.
model:
  kind: pn-potts
data:
  synthetic: {train: 100, test: 20, size: 50, window: 3}
train:
  # The optimum is near zero, so the objective keeps falling by large fractions after the weights have settled.
  epochs: 200
