"""Global minimisation by populations of random points."""
