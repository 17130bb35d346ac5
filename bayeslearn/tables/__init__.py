"""A table and a formula in, checked arrays out."""
