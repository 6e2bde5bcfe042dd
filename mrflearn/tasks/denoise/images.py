"""Noisy images and their clean twins: reading and checking them, and writing and scoring a result."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from mrflearn.io import tiff
from mrflearn.io.images import colour_channels, in_type, require_same_size, write_raster
from mrflearn.io.raster import TURNS, Raster, merge_equal_channels, read_raster, upright
from mrflearn.io.reading import open_input
from mrflearn.runtime.errors import InputError
from mrflearn.tasks.base import Origin, Region, Sample, spread
from mrflearn.tasks.pictures import grey_picture

# The share of values that may lie over a quarter of the range beyond black or white.
_MOST_OVERSHOOT = 0.1
# Twins are compared on at most this many blocks along a side, if they have this many pixels along each.
_BLOCKS, _LEAST_SIDE = 16, 16
_PAIRS_COMPARED = 12
_MAX_PSNR = 100.0  # That of a perfect result, since JSON has no infinity.


@dataclass(frozen=True)
class NoisyImage(Sample):
    """[H, W] or [H, W, 3], both of one shape and in the noisy image's units. So are a prediction's `values`.

    known:  bool [H, W], where both have data, if that is not everywhere. The rest holds a filling.
    raster: the noisy image as its file had it, whose form the output keeps.
    """

    noisy: np.ndarray
    clean: np.ndarray | None = None
    known: np.ndarray | None = None
    raster: Raster | None = None

    @property
    def channels(self) -> int:
        return np.atleast_3d(self.noisy).shape[2]

    @property
    def has_data(self) -> np.ndarray:
        return np.ones(self.noisy.shape[:2], bool) if self.known is None else self.known

    @property
    def white(self) -> int | None:
        """Where the header states it, or the type and range suggest it."""
        stated = self.raster.white if self.raster and self.noisy.dtype == np.uint16 else None
        return stated or usual_white(self.noisy)

    def crop(self, region: Region) -> "NoisyImage":
        clean, known = (None if part is None else part[region] for part in (self.clean, self.known))
        return NoisyImage(self.noisy[region], clean, known)

    def errors(self, values: np.ndarray) -> np.ndarray:
        """How far values in the image's shape are from the clean ones, at the known pixels."""
        error = values.astype(float) - self.clean
        return error.ravel() if self.known is None else error[self.known].ravel()


def read_sample(files: Mapping[str, Path], labels: int) -> NoisyImage:
    rasters = {role: read_raster(path) for role, path in files.items()}
    clean = stored_colours(rasters["clean"]) if "clean" in rasters else None
    sample = make_sample(stored_colours(rasters["noisy"]), clean, labels, Origin(files))
    gaps = [gap for raster in rasters.values() if (gap := raster.missing()) is not None]
    return replace(sample, known=~np.any(gaps, axis=0) if gaps else None, raster=rasters["noisy"])


def stored_colours(raster: Raster) -> np.ndarray:
    """Pixels with no data are filled with the median. Fewer than 8 bits are stretched, as they are shown."""
    colours = raster.colours()
    if (missing := raster.missing()) is not None:
        colours = colours.copy()
        colours[missing] = 0 if missing.all() else np.median(colours[~missing], axis=0)
    if colours.dtype == np.uint8 and raster.palette is None and raster.white:
        return in_type(colours * (255 / raster.white), np.uint8)
    return colours


def make_sample(noisy: np.ndarray, clean: np.ndarray | None, labels: int, origin: Origin) -> NoisyImage:
    """A checked sample from images [H, W] or [H, W, 1 to 4] of any number type. Alpha is left out."""
    noisy = checked(noisy, labels, origin["noisy"])
    if clean is not None:
        clean = checked(clean, labels, origin["clean"])
        require_same_size({origin["noisy"]: noisy, origin["clean"]: clean})
        clean = in_form_of(clean, noisy)
    return NoisyImage(noisy, clean, origin=origin)


def checked(image: np.ndarray, labels: int, source: object) -> np.ndarray:
    """[H, W], or [H, W, 3] if the image has any colour."""
    values = colour_channels(image * np.uint8(255) if image.dtype == bool else image, source)
    if not np.isfinite([values.min(), values.max()]).all():
        raise InputError(f"{source}: the image holds NaN or infinite values. Replace them.")
    if values.dtype == np.uint8:
        require_within(values, labels, source)
    return merge_equal_channels(values) if values.shape[2] == 3 else values[..., 0]


def in_form_of(image: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The image in the units of another of the same scene, and grey or in colour as that is."""
    ours, theirs, mean, wanted = usual_white(image), usual_white(other), image.mean(), other.mean()
    if ours and theirs and abs(mean * theirs / ours - wanted) < abs(mean - wanted) / 2:
        image = in_type(image * (theirs / ours), other.dtype)
    if image.ndim > other.ndim:
        return in_type(image @ [299.0, 587.0, 114.0] / 1000, image.dtype)  # BT.601's luma.
    return image if image.ndim == other.ndim else np.dstack([image] * 3)


def usual_white(image: np.ndarray) -> int | None:
    """1, 255 or 65535, if the values lie between 0 and that, but for what noise adds."""
    if image.dtype == np.uint8:
        return 255
    if image.dtype == np.uint16:
        return None if 0 < image.max() < 2**12 else 65535  # Less may be 8, 10 or 12 bits.
    white = 1 if image.dtype.kind == "f" and image.max() <= 4 else 255
    return white if fits_within(image, white) else None


def fits_within(image: np.ndarray, white: float) -> bool:
    return bool(np.mean((image < -white / 4) | (image > 1.25 * white)) < _MOST_OVERSHOOT)


def require_within(levels: np.ndarray, labels: int, source: object) -> None:
    if levels.max() >= labels:
        raise InputError(
            f"{source}: holds grey level {levels.max()}, but model.labels is {labels}. "
            f"Raise model.labels to at least {int(levels.max()) + 1}."
        )


def check_turn(sample: NoisyImage) -> None:
    """Refuse a clean image that is another way up. Even a faint one shows it in the means of blocks."""
    if pair := _comparable(sample):
        noisy, clean = map(_block_means, pair)
        errors = {turn: np.var(noisy - upright(clean, code)) for code, turn in TURNS.items()}
        if errors[best := min(errors, key=errors.__getitem__)] < min(np.var(noisy - clean), noisy.var()) / 3:
            raise _not_twins(sample, f"it fits far better {best}. Save both the same way up.")


def check_twins(samples: Sequence[NoisyImage]) -> None:
    """Refuse a set whose pairs, taken together, differ in a way that no noise explains."""
    pairs = []
    for sample in map(samples.__getitem__, spread(len(samples), _PAIRS_COMPARED)):
        check_turn(sample)
        if pair := _comparable(sample):
            pairs.append(pair)
    if pairs and (problem := _difference(pairs)):
        raise _not_twins(sample, f"in this pair and the others, {problem}")


def _difference(pairs: list[list[np.ndarray]]) -> str | None:
    def pooled(part: Callable[[np.ndarray], np.ndarray]) -> list[np.ndarray]:
        return [np.concatenate([part(pair[role]).ravel() for pair in pairs]) for role in (0, 1)]

    (noisy, clean), (ours, theirs) = pooled(np.asarray), pooled(_block_means)
    if not theirs.std():
        return None
    # A scene varies slowly from block to block, which noise does not.
    is_alike = 1 / 2 < ours.std() / theirs.std() < 2 and np.mean(ours[1:] * ours[:-1]) > ours.var() / 2
    if is_alike and abs(np.mean(ours * theirs)) < ours.std() * theirs.std() / 3:
        return "the two show different scenes. Check how the files pair."
    slope, error = np.mean((noisy - noisy.mean()) * (clean - clean.mean())) / clean.var(), noisy - clean
    if np.var(noisy - slope * clean) < np.mean(error**2) / 4:
        offset = np.mean(noisy - slope * clean)
        return f"noisy is about {slope:.3g} × clean {offset:+.3g}. Save both in the same units."
    # Noise adds twice its variance to the squared steps between neighbours.
    noisy_steps, clean_steps = (np.square(steps).mean() for steps in pooled(np.diff))
    if clean_steps > max(1.5 * noisy_steps, noisy_steps + error.var()):
        return "clean is far the rougher. Check that the two are not swapped."
    return None


def _not_twins(sample: NoisyImage, problem: str) -> InputError:
    return InputError(f"{sample.origin['clean']}: does not go with {sample.origin['noisy']}: {problem}")


def _comparable(sample: NoisyImage) -> list[np.ndarray]:
    """The brightness of both twins at some of their pixels, unless they are too small to say anything."""
    few = sample.crop(tuple(slice(None, None, -(-side // 256)) for side in sample.noisy.shape[:2]))
    if few.clean is None or min(few.noisy.shape[:2]) < _LEAST_SIDE:
        return []
    noisy, clean = (np.atleast_3d(image).mean(axis=2, dtype=float) for image in (few.noisy, few.clean))
    return [noisy if few.known is None else np.where(few.known, noisy, clean), clean]


def _block_means(image: np.ndarray) -> np.ndarray:
    """A square of them, less their mean."""
    from PIL import Image

    side, centred = min(_BLOCKS, min(image.shape) // 2), (image - image.mean()).astype(np.float32)
    return np.asarray(Image.fromarray(centred).resize((side, side), Image.Resampling.BOX), float)


def output_suffix(path: object) -> str:
    """That of the input's format, which goes by its content, as it does in reading."""
    magic = b""
    with suppress(InputError), open_input(str(path)) as file:  # The sample is refused when it is read.
        magic = file.read(2)
    if magic in (b"\x93N", b"PK", b"Pf", b"PF"):  # NumPy's files and PFM, whose floats no PNG holds.
        return ".npy"
    return ".tif" if magic in tiff.MAGIC else ".png"


def write_result(stem: Path, values: np.ndarray, sample: NoisyImage) -> None:
    """In the input's form, with its alpha, and with its own values where it had no data."""
    raster = sample.raster or Raster(sample.noisy)
    if (missing := raster.missing()) is not None:
        stored = np.atleast_3d(raster.colours())[..., : sample.channels]
        values = np.where(missing[..., None], stored, np.atleast_3d(values)).reshape(values.shape)
    if raster.alpha is not None:
        values = np.dstack([values, raster.alpha.astype(values.dtype)])
    write_raster(Path(f"{stem}{output_suffix(sample.origin['noisy'])}"), values, raster.tiff)


def read_result(folder: Path, name: str, sample: NoisyImage, labels: int) -> np.ndarray:
    """Another program may have written a PNG of 8 bits, whatever the input was."""
    own, png = folder / (name + output_suffix(sample.origin["noisy"])), folder / f"{name}.png"
    path = png if png.exists() and not own.exists() else own
    image = checked(stored_colours(read_raster(path)), labels, path)
    require_same_size({path: image, "its input image": sample.noisy})
    if image.ndim > sample.noisy.ndim:
        raise InputError(f"{path}: is in colour, but its input image is grey. Run `infer` again.")
    return in_form_of(image, sample.noisy)


def scores(sample: NoisyImage, values: np.ndarray, labels: int) -> dict[str, float]:
    assert sample.clean is not None
    if not (error := sample.errors(values)).size:
        return {}
    white = sample.white or (65535 if sample.noisy.dtype == np.uint16 else None)
    peak = white * (labels - 1) / 255 if white else np.ptp(sample.clean.astype(float)) or 1
    relative = max(np.mean(error**2) / peak**2, 10 ** (-_MAX_PSNR / 10))
    return {"mae": float(np.abs(error).mean()), "psnr": float(-10 * np.log10(relative))}


def panels(sample: NoisyImage, denoised: np.ndarray, labels: int) -> dict[str, np.ndarray]:
    """Deeper images than 8 bits are stretched over the noisy one's range."""
    is_bytes = sample.noisy.dtype == np.uint8
    black, white = (0, labels - 1) if is_bytes else np.quantile(sample.noisy.astype(float), [0.001, 0.999])
    shown = {"input": sample.noisy, "prediction": denoised}
    if sample.clean is not None:
        error = np.abs(denoised.astype(float) - sample.clean)
        shown |= {"truth": sample.clean, "error × 8": black + 8 * error}
    return {name: grey_picture(a.astype(float) - black, white - black or 1) for name, a in shown.items()}
