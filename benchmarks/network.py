"""One small network on the Weizmann horses, trained from the same seeds with each loss. Needs PyTorch.

Every run has the same layers, initial weights, batches and optimiser. Scribbles are drawn by this script.
"""

import argparse
import itertools
import time
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import torch
from scipy.ndimage import distance_transform_edt
from skimage.draw import line
from skimage.transform import resize
from torch import nn

from mrflearn.runtime import threads
from mrflearn.torch import MaxMarginLoss, decode

SIZE, BATCH, WIDTH = 64, 4, 16
LABELLED = 0.06
# The truth, and the loss.
LOSSES = ("cross-entropy", "max-margin", "max-margin with the image")
RUNS = {"masks": LOSSES[:2], "strokes": LOSSES, "rows": LOSSES}


class Network(nn.Module):
    """Dilated convolutions. Of the four outputs, two are the labels' costs and two the edges'."""

    def __init__(self) -> None:
        super().__init__()
        layers = []
        for inputs, dilation in zip([3, *[WIDTH] * 4], [1, 2, 4, 8, 1], strict=True):
            layers += [nn.Conv2d(inputs, WIDTH, 3, 1, dilation, dilation), nn.BatchNorm2d(WIDTH), nn.ReLU()]
        self.layers = nn.Sequential(*layers, nn.Conv2d(WIDTH, 4, 1))

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        out = self.layers(images.contiguous(memory_format=torch.channels_last))
        return out[:, :2], out[:, 2, :, :-1], out[:, 3, :-1]


def load(folder: Path) -> tuple[torch.Tensor, torch.Tensor]:
    """Images [n, 3, SIZE, SIZE] and masks [n, SIZE, SIZE]."""
    paths = sorted((folder / "images").glob("*.png"))
    images = [resize(iio.imread(path, mode="RGB"), (SIZE, SIZE)) - 0.5 for path in paths]
    masks = [resize(iio.imread(folder / "masks" / path.name) * 1.0, (SIZE, SIZE)) > 0.5 for path in paths]
    return torch.tensor(np.array(images)).float().permute(0, 3, 1, 2), torch.tensor(np.array(masks)).long()


def strokes(mask: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Straight strokes for each class in turn, which keep two pixels from its outline. The rest is −1."""
    scribbles = np.full(mask.shape, -1)
    insides = [distance_transform_edt(mask == label) > 2 for label in (0, 1)]
    for label, inside in itertools.cycle(enumerate(insides)):
        if np.mean(scribbles >= 0) >= LABELLED:
            break
        centre, angle = rng.choice(np.argwhere(inside)), rng.uniform(0, np.pi)
        half = SIZE / 6 * np.array([np.sin(angle), np.cos(angle)])
        ys, xs = line(*np.clip([centre - half, centre + half], 0, SIZE - 1).astype(int).flat)
        kept = inside[ys, xs]
        scribbles[ys[kept], xs[kept]] = label
    return scribbles


def rows(mask: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Every twelfth row, but for two pixels on each side of an outline. The rest is −1."""
    inside = np.maximum(*(distance_transform_edt(mask == label) for label in (0, 1))) > 2
    scribbles, drawn = np.full(mask.shape, -1), slice(rng.integers(3, 9), None, 12)
    scribbles[drawn] = np.where(inside, mask, -1)[drawn]
    return scribbles


def train(
    loss: str, images: torch.Tensor, masks: torch.Tensor, seed: int, epochs: int
) -> tuple[Network, float]:
    """The trained network, and the median processor time of a step."""
    torch.manual_seed(seed)
    network, margin, times = Network(), MaxMarginLoss("pixel_mean"), []
    batches = [ids for _ in range(epochs) for ids in torch.randperm(len(images)).split(BATCH)]
    optimiser = torch.optim.Adam(network.parameters(), lr=0.01)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, len(batches))
    for ids in batches:
        start = time.process_time()
        costs, right, down = network(images[ids])
        if loss == "cross-entropy":
            value = nn.functional.cross_entropy(-costs, masks[ids], ignore_index=-1)
        else:
            image = images[ids] if loss.endswith("image") else None
            value = margin(costs, right, down, masks[ids], ids, image=image)
        optimiser.zero_grad()
        value.backward()
        optimiser.step()
        schedule.step()
        times.append(time.process_time() - start)
    return network.eval(), float(np.median(times))


def score(loss: str, network: Network, images: torch.Tensor, masks: torch.Tensor) -> tuple[float, float]:
    """Pixel accuracy and the horses' IoU over the whole set, in percent."""
    costs, right, down = network(images)
    labels = costs.argmin(1) if loss == "cross-entropy" else decode(costs, right, down)
    return 100 * float((labels == masks).float().mean()), 100 * float(
        (labels & masks).sum() / (labels | masks).sum()
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, required=True, help="the folder of data sets; see data/README.md"
    )
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--only", nargs="+", choices=RUNS, default=RUNS)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    threads.set_count(1)

    images, masks = load(arguments.data / "horses" / "train")
    rng = np.random.default_rng(0)
    truths = {"masks": masks}
    for draw in (strokes, rows):
        truths[draw.__name__] = torch.tensor(np.array([draw(mask, rng) for mask in masks.numpy()]))
    test, ious, steps = load(arguments.data / "horses" / "test"), {}, {}
    for name in (name for name in RUNS if name in arguments.only):
        print(f"{name}, on {(truths[name] >= 0).float().mean():.1%} of the pixels")
        mirrored = [torch.cat([tensor, tensor.flip(-1)]) for tensor in (images, truths[name])]
        for loss in RUNS[name]:
            runs = [train(loss, *mirrored, seed, arguments.epochs) for seed in range(arguments.seeds)]
            accuracy, iou = np.transpose([score(loss, network, *test) for network, _ in runs])
            ious[name, loss], steps[loss] = iou.mean(), np.median([seconds for _, seconds in runs])
            print(
                f"  {loss}: accuracy {accuracy.mean():.1f}, IoU {iou.mean():.1f} ({iou.min():.1f} to "
                f"{iou.max():.1f}), {steps[loss] / steps[LOSSES[0]]:.1f} times the time of a step",
                flush=True,
            )
        if name != "masks" and "masks" in arguments.only:
            least, found, most = ious[name, LOSSES[0]], ious[name, LOSSES[2]], ious["masks", LOSSES[0]]
            print(f"  the image closes {(found - least) / (most - least):.0%} of the gap to masks")


if __name__ == "__main__":
    main()
