# The paper's first experiment: learn all 256 values of V(|l_p - l_q|) from ten noisy images.
model:
  kind: denoise
  labels: 256
  # The paper leaves V free, as `none` does. Ten images leave such a V ragged; see docs/denoising.md.
  constraint: increasing
data:
  synthetic: {train: 10, test: 10, size: 64, sigma: 15}
train:
  tolerance: 0.0025  # The last tenth of a per cent of the objective would take as long again.
