"""What the graph alone decides, with no arithmetic and so with no error."""
