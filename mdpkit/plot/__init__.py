"""Pictures. Each function draws in the `ax` that it is given, or in a new figure, and returns it."""

from mdpkit.plot.canvas import save
from mdpkit.plot.curves import learning_curves

__all__ = ["learning_curves", "save"]
