"""A NumPyro program and data in, a Target out. Only this folder touches handlers or jaxprs."""
