"""The Unified Markov Binary format of Storm and PRISM, version 1: a tar of JSON and arrays."""

from mdpkit.formats.umb.reading import read_umb
from mdpkit.formats.umb.writing import write_umb

__all__ = ["read_umb", "write_umb"]
