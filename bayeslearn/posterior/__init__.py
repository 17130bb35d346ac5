"""The forms that a posterior takes: closed, sampled, weighted or read from a file."""
