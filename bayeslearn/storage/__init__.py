"""Save a fit to one netCDF file, and open it again. docs/saving.md gives the format."""
