"""A gallery of plain NumPyro programs on real data. Run one with `python -m models.wells`."""
