"""A target and draws in, the log evidence and its error out."""
