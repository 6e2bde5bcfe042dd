# The paper's first experiment: learn V(|l_p - l_q|), with no constraint, from ten noisy images.
model:
  kind: denoise
  labels: 256
data:
  synthetic: {train: 10, test: 10, size: 64, sigma: 15}
train:
  tolerance: 0.004  # The last half per cent of the objective would take as long again, and changes no picture.
