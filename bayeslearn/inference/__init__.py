"""Choose a method, run it, and judge the run."""
