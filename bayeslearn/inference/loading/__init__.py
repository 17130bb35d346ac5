"""Rebuild a fit from a saved file."""

from bayeslearn.inference.loading.entry import load

__all__ = ["load"]
