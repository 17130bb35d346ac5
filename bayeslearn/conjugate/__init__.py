"""Closed-form algebra on arrays."""
