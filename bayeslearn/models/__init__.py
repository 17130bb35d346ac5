"""The ready-made models and their priors."""

from bayeslearn.models import priors

__all__ = ["priors"]
