"""Max-margin learning of Markov random fields by dual decomposition."""

__version__ = "0.1.0"
