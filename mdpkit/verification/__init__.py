"""A model's properties and the Bellman invariants, checked over the ranges of its parameters."""

from mdpkit.verification.api import verify
from mdpkit.verification.report import Failure, Report, Tally

__all__ = ["Failure", "Report", "Tally", "verify"]
