"""The experiments that come with the package."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[2]
# A wheel has them inside the package, and a checkout beside it.
FOLDER = _PACKAGE / "experiments" if (_PACKAGE / "experiments").is_dir() else _PACKAGE.parent / "experiments"


def bundled_specs() -> dict[str, Path]:
    return {path.stem: path for path in sorted(FOLDER.glob("*.yaml"))}
