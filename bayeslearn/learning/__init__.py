"""Risk, cross-validation, maximum likelihood and EM."""

import lazy_loader

# The public names are listed in __init__.pyi, so that least squares loads no JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
