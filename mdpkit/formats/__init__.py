"""Models and results in the forms that other tools take."""

from mdpkit.formats.sheets import write_csv

__all__ = ["write_csv"]
