"""A fit's pictures. These files read the fit, and `bayeslearn.plots` draws what they find."""

from bayeslearn.results.pictures.entry import plot

__all__ = ["plot"]
