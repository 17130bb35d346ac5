"""The ready-made models and their priors."""
