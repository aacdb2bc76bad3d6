"""Pictures. Each function draws in the `ax` that it is given, or in a new figure, and returns it."""

from mdpkit.plot.canvas import save

__all__ = ["save"]
