"""The posterior over subsets of a formula's terms."""
