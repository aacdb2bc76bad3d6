"""The core program, run on many states at once: each variable is a NumPy column."""
