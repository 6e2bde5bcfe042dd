"""Refine coarse scores on a photograph, with no training. The scores are simulated from its true outline."""

import matplotlib.pyplot as plt
import numpy as np
from skimage.transform import resize

import mrflearn
from mrflearn.tasks.segment.synthetic import motorcycle, simulated_logits

image, truth = motorcycle()  # scikit-image's photograph, and a mask made from its measured depth
logits = simulated_logits(np.random.default_rng(0), truth, classes=2, stride=20)  # [2, 25, 37]

labels = mrflearn.refine(image, logits)

alone = resize(logits.astype(float), (2, *truth.shape), mode="edge").argmax(axis=0)
before, after = (np.sum(mask & truth) / np.sum(mask | truth) for mask in (alone, labels))
print(f"IoU {before:.3f} from the scores alone, {after:.3f} refined")

panels = {f"simulated coarse scores: IoU {before:.1%}": alone, f"mrflearn.refine: IoU {after:.1%}": labels}
figure, axes = plt.subplots(1, 2, figsize=(9, 3.45), layout="constrained")
for axis, (title, mask) in zip(axes, panels.items(), strict=True):
    axis.imshow(np.where(mask[..., None], image, 170 + image // 3))
    axis.contour(mask, [0.5], colors="#0057e7", linewidths=0.8)
    axis.set_title(title)
    axis.axis("off")
figure.savefig("refine_scores.png")
