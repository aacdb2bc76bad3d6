"""The frozen model, its objectives and its results: what every other layer shares."""
