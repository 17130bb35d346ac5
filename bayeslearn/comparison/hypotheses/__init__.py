"""Point and one-sided hypotheses, from one fit."""
