"""What is read from a model and its posterior: tables, LOO, printouts and the ArviZ export."""
