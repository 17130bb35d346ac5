"""Save a fit to one netCDF file. docs/saving.md gives the format."""

from bayeslearn.results.storage.saving import save

__all__ = ["save"]
