"""A fit's plots. These files read the model and posterior, and `bayeslearn.drawing` draws."""
