"""Posterior modes and maximum likelihood."""
