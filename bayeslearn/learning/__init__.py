"""Risk, cross-validation, maximum likelihood and EM."""
