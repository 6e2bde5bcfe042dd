"""Max-margin learning of Markov random fields by dual decomposition.

`__init__.pyi` lists the public names and docs/python.md explains them. They load on first use, so that the
command line starts quickly.
"""

import lazy_loader

__version__ = "0.3.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
