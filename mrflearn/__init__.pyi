# The public names. Type checkers read this file, and so does `__init__.py`.
from .estimators.base import load as load
from .estimators.denoise import Denoiser as Denoiser
from .estimators.graph import GraphCRF as GraphCRF
from .estimators.segment import Segmenter as Segmenter
from .estimators.segment import refine as refine
from .estimators.stereo import Match as Match
from .estimators.stereo import StereoMatcher as StereoMatcher
from .estimators.stereo import match as match
from .graph import Graph as Graph
from .graph import grid_edges as grid_edges
from .inference.options import InferOptions as InferOptions
from .inference.predict import predict as predict
from .learning.loop import train as train
from .learning.losses import Example as Example
from .learning.regularizers import Block as Block
from .potentials import FIXED as FIXED
from .potentials import NONE as NONE
from .potentials import Distance as Distance
from .potentials import Pattern as Pattern
from .potentials import PnPotts as PnPotts
from .potentials import Potential as Potential
from .potentials import Table as Table
from .potentials import potts as potts
from .potentials.unary import LabelFeatures as LabelFeatures
from .potentials.unary import NodeFeatures as NodeFeatures
from .runtime.errors import InputError as InputError
from .runtime.errors import ResultWarning as ResultWarning
from .slaves.custom import CliqueSlaves as CliqueSlaves

__version__: str
