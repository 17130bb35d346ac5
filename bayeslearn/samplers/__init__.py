"""A target in, draws out."""
