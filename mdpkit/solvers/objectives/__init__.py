"""Each objective's way down to a transient problem, and back."""
