"""This module defines the checks of one setting: soundness, properties and invariants."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

from mdpkit.errors import Diagnostic, LimitError, SolveError
from mdpkit.language import Model
from mdpkit.language import program as core
from mdpkit.testing.invariants import Invariant, Violation
from mdpkit.verification import explanations
from mdpkit.verification.exact.claims import ExactClaims
from mdpkit.verification.properties import Cases
from mdpkit.verification.report import Evidence, Refuted, Tally
from mdpkit.verification.solved import SolvedModel

_COSTLY_TRANSITIONS = 20_000
"""Larger models get only the cheap invariants, since other methods may take far longer."""

_TIED_TRANSITIONS = 1_000
"""On larger models, exact arithmetic is kept for the cases that would otherwise be undecided."""


class Example:
    """One setting of the parameters, with all that its checks share.

    If it `settles_ties`, the cases that pass only within the error bounds are worked out exactly.
    """

    def __init__(self, model: Model, params: dict[str, Any], settles_ties: bool) -> None:
        self.solved = SolvedModel(model, params)
        self.exact = ExactClaims(self.solved)
        self.settles_ties = settles_ties


class Check(ABC):
    """One thing to verify. Its `tally` adds up the cases of all settings."""

    def __init__(self, name: str) -> None:
        self.tally = Tally(name)

    @abstractmethod
    def run(self, example: Example) -> tuple[Tally, Evidence | None]:
        """Count the cases of one setting, and explain the first ones that are undecided.

        Raises:
            MdpError: `Refuted` for a counter-example, or the fault of a model that has no values.
        """


class Soundness(Check):
    """The check that the model compiles and can be solved."""

    def run(self, example: Example) -> tuple[Tally, None]:
        return Tally(self.tally.name, exercised=len(example.solved.solution.values)), None


class PropertyCheck(Check):
    """The check of one `property` of the file, on intervals and then, if need be, exactly."""

    def __init__(self, claim: core.Property) -> None:
        super().__init__(claim.name)
        self.claim = claim

    def run(self, example: Example) -> tuple[Tally, Evidence | None]:
        cases = Cases(self.claim, example.solved)
        # Once a property is undecided, more exact work cannot make it pass.
        if not (cases.refuted.any() or self.tally.open_reason):
            cases.settle(cases.undecided, example.exact)
        is_small = example.solved.mdp.operator.flat_size <= _TIED_TRANSITIONS
        if example.settles_ties and is_small and not cases.refuted.any():
            cases.settle(cases.unproven, example.exact)
        if cases.refuted.any():
            raise Refuted(explanations.refutation(cases, example.exact))
        tally = cases.tally()
        is_first = tally.undecided and not self.tally.open_reason
        return tally, explanations.open_case(cases) if is_first else None


class InvariantCheck(Check):
    """The check of one Bellman invariant. It is skipped where it is too costly or too hard."""

    def __init__(self, invariant: Invariant, seed: int) -> None:
        super().__init__(invariant.name)
        self.invariant = invariant
        self._seed = seed

    def run(self, example: Example) -> tuple[Tally, None]:
        invariant, mdp = self.invariant, example.solved.mdp
        is_affordable = invariant.cheap or mdp.operator.flat_size <= _COSTLY_TRANSITIONS
        try:
            if is_affordable and invariant.applies_to(mdp):
                invariant.check(example.solved.solution, seed=self._seed)
                return Tally(invariant.name, exercised=1), None
        except Violation as violation:
            message = f'the invariant "{invariant.name}" is broken'
            hint = "this is a fault of mdpkit, not of the model"
            finding = Diagnostic(message, notes=(str(violation),), help=hint)
            state = None if violation.state is None else mdp.state(violation.state)
            raise Refuted(Evidence(finding, state)) from None
        except (SolveError, LimitError):
            pass
        return Tally(invariant.name, skipped=1), None
