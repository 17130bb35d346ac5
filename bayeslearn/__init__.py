"""Bayesian modelling on JAX: fit a model, get its evidence, and compare it with others."""

import lazy_loader

from bayeslearn.runtime import forks as _forks  # noqa: F401  which must see every fork

# The public names are listed in __init__.pyi. Each loads on first use, so that importing the
# package does not import JAX, pandas, ArviZ or matplotlib.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
