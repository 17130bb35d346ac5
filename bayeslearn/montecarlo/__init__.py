"""Monte Carlo tools for your own functions and data."""
