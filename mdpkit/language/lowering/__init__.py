"""The typed tree to a core program: names are resolved, and grids and tables spelled out."""
