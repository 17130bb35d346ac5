"""Checks of a model and of the method that fits it."""
