"""Test a solver of your own: random models, checks of an answer, and the Bellman invariants."""

from mdpkit.testing.checks import check_solution, check_solver
from mdpkit.testing.invariants import INVARIANTS, Invariant, check_invariants
from mdpkit.testing.strategies import mdps, policies, value_vectors

__all__ = [
    "INVARIANTS",
    "Invariant",
    "check_invariants",
    "check_solution",
    "check_solver",
    "mdps",
    "policies",
    "value_vectors",
]
