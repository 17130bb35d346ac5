"""One fit: its summary, evidence, predictions and ArviZ export."""
