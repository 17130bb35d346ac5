"""The empty figure that every plot starts from."""

import matplotlib.pyplot as plt
from matplotlib.figure import Figure


def canvas(width: float, height: float) -> Figure:
    """The size is in inches."""
    figure = plt.figure(figsize=(width, height), layout="constrained")
    plt.close(figure)  # or a notebook would show it twice
    return figure
