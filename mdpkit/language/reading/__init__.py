"""Text to a typed tree, in which every node knows its place."""
