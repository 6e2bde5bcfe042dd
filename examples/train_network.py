"""Train a small network from scribbles. A field that follows the image's outlines labels the rest."""

import matplotlib.pyplot as plt
import torch
from skimage.data import horse
from torch import nn
from torch.nn import functional

from mrflearn.torch import MaxMarginLoss, decode

# One silhouette, moved about and painted brownish on a blotchy ground.
torch.manual_seed(0)
shape = functional.interpolate(torch.tensor(~horse())[None, None].float(), (36, 44), mode="area") > 0.5
poses = [functional.pad(shape, (n % 5, 4 - n % 5, n % 3, 4 - n % 3)) for n in range(24)]
masks = torch.cat([pose.flip(-1) if n % 2 else pose for n, pose in enumerate(poses)])[:, 0].long()
blotches = functional.interpolate(torch.rand(24, 3, 4, 4), (40, 48), mode="bilinear")
ground = torch.tensor([0.15, 0.35, 0.15])[:, None, None] + 0.45 * blotches
coat = torch.tensor([0.45, 0.25, 0.1])[:, None, None] + 0.15 * torch.rand(24, 3, 1, 1)
images = torch.where(masks[:, None] == 1, coat, ground) + 0.05 * torch.randn(24, 3, 40, 48)

# One stroke on the body and two beside the horse. All other pixels are unknown.
scribbles = torch.full_like(masks, -1)
scribbles[:, 16, 14:34] = 1
scribbles[:, 3, 16:32] = scribbles[:, 36, 18:28] = 0
scribbles[scribbles != masks] = -1


def train(loss):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv2d(3, 16, 5, padding=2), nn.ReLU(), nn.Conv2d(16, 4, 1))

    def field(images):
        """The costs of the two labels [B, 2, H, W], and of a cut to the right of a pixel and below it."""
        out = network(4 * images - 2)
        return out[:, :2], out[:, 2, :, :-1], out[:, 3, :-1]

    optimizer = torch.optim.Adam(network.parameters(), lr=0.01)
    for _epoch in range(8):
        for ids in torch.randperm(16).split(4):
            optimizer.zero_grad()
            loss(*field(images[ids]), ids).backward()
            optimizer.step()
    return field(images[16:])


def cross_entropy(costs, right, down, ids):
    return functional.cross_entropy(-costs, scribbles[ids], ignore_index=-1)


def max_margin(costs, right, down, ids):
    return margin(costs, right, down, scribbles[ids], ids, image=images[ids])


margin = MaxMarginLoss(reduction="pixel_mean")
plain, labels, truth = train(cross_entropy)[0].argmin(dim=1), decode(*train(max_margin)), masks[16:]
before, after = ((found & truth).sum() / (found | truth).sum() for found in (plain, labels))
print(f"IoU on new images: {before:.3f} with cross-entropy, {after:.3f} with the field")

marked = images[0].permute(1, 2, 0).clamp(0, 1)
marked[scribbles[0] >= 0] = scribbles[0][scribbles[0] >= 0, None].float()
panels = {
    "training scribbles": marked,
    "new image": images[16].permute(1, 2, 0).clamp(0, 1),
    "cross-entropy": plain[0],
    "MaxMarginLoss": labels[0],
}
figure, axes = plt.subplots(1, 4, figsize=(8, 2), layout="constrained")
for axis, (title, picture) in zip(axes, panels.items(), strict=True):
    axis.imshow(picture.numpy(), cmap="cividis")
    axis.set_title(title)
    axis.axis("off")
figure.savefig("train_network.png")
