# The weights that `refine` ships with. First write the mix: python experiments/refine_mix.py DATA MIX
# Then: mrflearn train refine --data MIX, and copy runs/refine/weights.npz to mrflearn/shipped/refine.npz.
model:
  kind: segment
  shared: true
  start: scores
data:
  train: [coarse, fine, sharp, noisy, coarse-masks, fine-masks]
train:
  tolerance: 0.000001  # So that the weights are the optimum's, whichever way the learner takes to it.
