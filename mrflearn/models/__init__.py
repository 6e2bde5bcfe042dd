"""The kinds of model: each turns files into graphs, and labellings into files and scores."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mrflearn.models.base import Model

KINDS = ("denoise", "stereo", "pn-potts", "graph", "segment", "shape")


def model_class(kind: str) -> "type[Model[Any, Any]]":
    """Import the model of one of KINDS, and no other."""
    return importlib.import_module(f"{__name__}.{kind.replace('-', '_')}").MODEL
