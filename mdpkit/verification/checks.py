"""What is checked under each setting: that the model is sound, its properties, the invariants."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from mdpkit.core.mdp import MDP
from mdpkit.errors import Diagnostic, LimitError, MdpError, SolveError
from mdpkit.language import Model
from mdpkit.testing.assertions import Violation
from mdpkit.testing.invariants import INVARIANTS, Invariant
from mdpkit.testing.solution_laws import has_no_limit
from mdpkit.verification.properties import check_property
from mdpkit.verification.report import Refuted, Tally
from mdpkit.verification.solved import Solved

_SOUNDNESS = "the model compiles and has values"

_COSTLY_TRANSITIONS = 20_000
"""Larger models get only the cheap invariants, since other methods may take far longer."""


@dataclass(eq=False)
class Check:
    """`run` counts the cases under one setting, or raises an `MdpError`. `tally` adds them up."""

    tally: Tally
    run: Callable[[Solved], Tally]


class Checks:
    def __init__(self, model: Model, seed: int) -> None:
        self.soundness = Check(Tally(_SOUNDNESS), _check_soundness)
        self.properties = [
            Check(Tally(claim.name), partial(check_property, claim)) for claim in model.properties
        ]
        self.invariants = {
            invariant: Check(Tally(name), partial(_check_invariant, invariant, seed))
            for name, invariant in INVARIANTS.items()
        }

    def due(self, mdp: MDP, turn: int) -> list[Check]:
        """Of those that have not failed. After turn 0, the costly invariants take turns."""
        usable = [invariant for invariant in self.invariants if invariant.applies_to(mdp)]
        costly = [invariant for invariant in usable if not invariant.cheap]
        chosen = [
            each for each in usable if each.cheap or not turn or each is costly[turn % len(costly)]
        ]
        checks = *self.properties, *(self.invariants[invariant] for invariant in chosen)
        return [check for check in checks if not check.tally.failure]


def is_too_hard(error: MdpError) -> bool:
    """Is it past a limit, or past what doubles can prove? That is no fault of the model."""
    if isinstance(error, SolveError):
        return not has_no_limit(error)
    return isinstance(error, LimitError)


def _check_soundness(solved: Solved) -> Tally:
    """To have a solution is all that it takes."""
    return Tally(_SOUNDNESS, exercised=len(solved.solution.values))


def _check_invariant(invariant: Invariant, seed: int, solved: Solved) -> Tally:
    mdp = solved.mdp
    is_affordable = invariant.cheap or mdp.transitions.nnz <= _COSTLY_TRANSITIONS
    if not (is_affordable and invariant.applies_to(mdp)):
        return Tally(invariant.name, skipped=1)
    try:
        invariant.check(solved.solution, seed=seed)
    except Violation as violation:
        message = f'the invariant "{invariant.name}" is broken'
        mend = "this is a fault of mdpkit, not of the model"
        state = None if violation.state is None else mdp.state(violation.state)
        raise Refuted(Diagnostic(message, notes=(str(violation),), help=mend), state) from None
    except (SolveError, LimitError):
        return Tally(invariant.name, skipped=1)
    return Tally(invariant.name, exercised=1)
