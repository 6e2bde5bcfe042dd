"""Match a stereo pair with no training: Middlebury's motorcycle, which scikit-image ships."""

import matplotlib.pyplot as plt
import numpy as np
from skimage.data import stereo_motorcycle

import mrflearn

left, right, truth = stereo_motorcycle()  # The truth is infinite where it is unknown.

result = mrflearn.match(left, right)
metres = result.depth(focal=994.978, baseline=0.193001, doffs=31.086)  # As scikit-image documents the rig.

wrong = 100 * np.mean(abs(result.disparity - truth)[np.isfinite(truth)] > 2)
print(f"{wrong:.1f}% of the pixels are off by more than 2, and {result.valid.mean():.0%} are valid")

panels = {"disparity": result.disparity, "confidence": result.confidence, "depth in metres": metres}
figure, axes = plt.subplots(1, 4, figsize=(11, 2), layout="constrained")
axes[0].imshow(left)
for axis, (title, picture) in zip(axes[1:], panels.items(), strict=True):
    figure.colorbar(axis.imshow(picture), label=title, shrink=0.8)
for axis in axes:
    axis.axis("off")
figure.savefig("stereo.png")
