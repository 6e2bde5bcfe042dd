"""The check that a sample's parts agree: what it refuses of real data, what it catches, and what it costs.

python benchmarks/agreement.py --data DIR
"""

import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
from common import arguments

from mrflearn.runtime.errors import InputError
from mrflearn.tasks.segment import agreement, reading
from mrflearn.tasks.segment.checks import Codings, codings_of, require_alike
from mrflearn.tasks.segment.file_options import FileOptions
from mrflearn.tasks.segment.scene import Scene, make_scene

VOID = {"camvid": 11, "clothes": 255, "vessels": 255, "hippocampus": 255, "horses": 255}
PLAIN = FileOptions()


def padded(scores: np.ndarray) -> np.ndarray:
    side = max(scores.shape[:-1]) * 5 // 4 if scores.ndim == 4 else max(scores.shape[:-1])
    return np.pad(scores, [(0, side - n) for n in scores.shape[:-1]] + [(0, 0)], "edge")


MISTAKES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "mirrored": lambda part: part[:, ::-1],
    "half turn": lambda part: part[::-1, ::-1],
    "negated": lambda scores: -np.maximum(scores, -20) + 1,
    "padded": padded,
}


def is_refused(check: Callable[..., object], *arguments: object) -> bool:
    try:
        check(*arguments)
    except InputError:
        return True
    return False


def refused(parts: Sequence[tuple[np.ndarray, np.ndarray | None, np.ndarray | None]]) -> str:
    """The share of the samples that are refused, and whether the rest are as a training set."""
    passed: list[Scene] = []
    for sample in parts:
        is_refused(lambda sample: passed.append(make_scene(PLAIN, *sample)), sample)
    whole = len(passed) < len(parts) or is_refused(codings_of, passed)
    return f"{1 - len(passed) / len(parts):.0%}{', set' * whole}"


def rows(data: Path, name: str) -> Iterator[str]:
    options = FileOptions(ignore=VOID[name])
    train, test = (
        [reading.load(options, entry) for entry in reading.find(options, split, data / name, truth=True)]
        for split in ("train", "test")
    )
    codings = Codings(**codings_of(train))
    codings_of(test)
    for scene in test:
        require_alike(scene, codings)
    scenes = train + test
    start = time.process_time()
    for s in scenes:
        agreement.gains(options, s.image, s.truth if s.scores is None else None, s.scores, 0)
    each = 1000 * (time.process_time() - start) / len(scenes)

    def row(
        title: str, parts: Callable[[Scene, Callable[[np.ndarray], np.ndarray]], tuple], kinds: int
    ) -> str:
        cells = [
            refused([parts(s, change) for s in scenes])
            for change in [np.asarray, *MISTAKES.values()][: kinds + 1]
        ]
        return f"| {name}, {len(scenes)} | {title} | {' | '.join(cells + [''] * (4 - kinds))} | {each:.1f} |"

    yield row("mask with image", lambda s, change: (s.image, None, change(s.truth)), 2)
    if scenes[0].scores is not None:
        yield row("scores with mask", lambda s, change: (s.image, change(s.scores), s.truth), 4)
        yield row("scores with image", lambda s, change: (s.image, change(s.scores), None), 4)


def main() -> None:
    given = arguments(__doc__, list(VOID)).parse_args()
    print(f"| refused | | as it is | {' | '.join(MISTAKES)} | ms a sample |\n|---|---{'|--:' * 6}|")
    for name in given.only:
        print(*rows(given.data, name), sep="\n", flush=True)


if __name__ == "__main__":
    main()
