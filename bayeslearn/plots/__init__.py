"""A fit's pictures. These files read the fit, and `bayeslearn.drawing` draws what they find."""

from bayeslearn.plots.plot import plot

__all__ = ["plot"]
