"""This module decides one property in every state of one solved model."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np

from mdpkit.core.types import Ints, Mask
from mdpkit.language import program as core
from mdpkit.language.evaluation.rows import Rows
from mdpkit.language.lowering.liveness import reads
from mdpkit.verification.evaluation import FALSE, MISSING, TRUE, Evaluator, always
from mdpkit.verification.exact.claims import ExactClaims
from mdpkit.verification.intervals import Arithmetic, Interval, LenientArithmetic
from mdpkit.verification.queries import STATE
from mdpkit.verification.report import Tally
from mdpkit.verification.solved import SolvedModel

_SOUND, _LENIENT = Arithmetic(), LenientArithmetic()


class Cases:
    """A property's `when` and its claim, by state, as intervals of truth values.

    A case *passes* if the claim is true, or would be if numbers that the bounds cannot tell apart
    were equal. It is *undecided* if it neither passes nor is surely false, skipped or ruled out.

    Attributes:
        by_state: Whether the property reads the state. If not, it has a single case.
        settled: The mask of the cases whose claim was decided in exact arithmetic.
    """

    def __init__(self, claim: core.Property, solved: SolvedModel) -> None:
        self.claim, self.solved = claim, solved
        self.by_state = _reads_state(claim, solved.world.space.variables)
        keys = solved.keys if self.by_state else solved.keys[:1]
        columns = np.concatenate(solved.world.in_batches(keys, self._evaluate), axis=1)
        self.guard, self._test = Interval(*columns[:2]), Interval(*columns[2:4])
        self._lenient_guard, self._lenient_test = columns[4:]
        self.settled = np.zeros(len(keys), bool)

    @property
    def refuted(self) -> Mask:
        """The mask of the cases in which the `when` surely holds and the claim surely does not."""
        mask: Mask = (self.guard.lower == TRUE) & (self._test.upper == FALSE)
        return mask

    @property
    def undecided(self) -> Mask:
        """The mask of the cases that are not refuted, but may be false with ties as equalities."""
        may_fail = (self.guard.upper == TRUE) & (self._test.lower == FALSE)
        is_doubtful = (self._test.upper == FALSE) | (self._lenient_test == FALSE)
        mask: Mask = may_fail & is_doubtful & ~self.refuted
        return mask

    @property
    def unproven(self) -> Mask:
        """The mask of the cases about which exact values could say more."""
        passes_over: Mask = (self._test.upper == MISSING) & (self._lenient_test != MISSING)
        return self._open | passes_over

    @property
    def _open(self) -> Mask:
        guard, test = self.guard, self._test
        mask: Mask = (guard.upper == TRUE) & ((guard.lower != TRUE) | (test.lower != test.upper))
        return mask

    def tally(self) -> Tally:
        """Count the cases that pass, that rest on a tie, that are undecided or skipped."""
        guard, test = self.guard, self._test
        applies = (guard.upper == TRUE) & ((guard.lower == TRUE) | (self._lenient_guard == TRUE))
        holds = (test.lower == TRUE) | ((self._lenient_test == TRUE) & (test.upper != FALSE))
        passes, undecided = applies & holds, self.undecided
        skipped = (applies | (guard.upper == MISSING)) & ~passes & ~undecided
        masks = passes, passes & self._open, undecided, skipped
        exercised, tied, n_undecided, n_skipped = (int(np.count_nonzero(mask)) for mask in masks)
        return Tally(self.claim.name, exercised, tied, n_undecided, n_skipped)

    def nearest(self, cases: Mask) -> int:
        """Return the one of `cases` that is nearest to the start."""
        return int(self._by_distance(cases)[0])

    def settle(self, cases: Mask, exact: ExactClaims) -> None:
        """Decide `cases` in exact arithmetic where it can, until one of them is refuted."""
        guard, test, (*_, when, claim) = self.guard, self._test, self.claim
        for state in self._by_distance(cases).tolist():
            is_sure = guard.lower[state] == TRUE
            if when and not is_sure and not _narrow(guard, state, exact.truth(when, state)):
                return
            if guard.upper[state] == TRUE and test.lower[state] != test.upper[state]:
                if not _narrow(test, state, exact.truth(claim, state)):
                    return
                self.settled[state] = True
            if guard.upper[state] == TRUE and test.upper[state] == MISSING:
                if (truth := exact.truth(claim, state, lenient=True)) is None:
                    return
                self._lenient_test[state] = truth
            if guard.lower[state] == TRUE and test.upper[state] == FALSE:
                return

    def _by_distance(self, cases: Mask) -> Ints:
        states = np.flatnonzero(cases)
        if len(states) < 2:
            return states
        return states[np.argsort(self.solved.paths.distances[states], kind="stable")]

    def _evaluate(self, rows: Rows, part: slice) -> Any:
        """Return both ends of the guard and of the test, and then both under lenient arithmetic."""
        rows, (*_, when, claim) = rows.bind({STATE: np.arange(part.start, part.stop)}), self.claim
        sound, lenient = Evaluator(self.solved, _SOUND), Evaluator(self.solved, _LENIENT)
        guard = sound.condition(when, rows) if when else always(TRUE, rows.size)
        applies = guard.upper == TRUE
        test = sound.given(_only(applies, guard), claim, rows)
        is_open = applies & (test.lower != TRUE) & (test.upper != FALSE)
        lenient_test = lenient.given(_only(is_open, guard), claim, rows)
        is_open = applies & (guard.lower != TRUE)
        lenient_guard = lenient.given(_only(is_open, guard), when, rows) if when else guard
        ends = guard.lower, guard.upper, test.lower, test.upper
        return np.array([*ends, lenient_guard.lower, lenient_test.lower])


def _narrow(condition: Interval, state: int, truth: int | None) -> bool:
    """Set a condition to its exact value in one state, if there is one within its bounds."""
    if truth is None or not condition.lower[state] <= truth <= condition.upper[state]:
        return False
    condition.lower[state] = condition.upper[state] = truth
    return True


def _only(needed: Mask, premise: Interval) -> Interval:
    return premise.map(lambda end: end * needed)


def _reads_state(claim: core.Property, variables: Collection[str]) -> bool:
    """Return whether any part of a property has a value that depends on the state."""
    terms = {node.term for node in core.nodes(claim) if isinstance(node, core.Query)}
    return bool(terms - {"start_value"} or reads(claim.guard, claim.test) & {*variables})
