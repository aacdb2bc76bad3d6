"""`verify`: solve the model under each setting, run the checks, and shrink what fails."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

from mdpkit.core import progress
from mdpkit.core.arguments import whole_number
from mdpkit.core.names import describe_value
from mdpkit.errors import MdpError
from mdpkit.language import Model
from mdpkit.loading import read
from mdpkit.verification.checks import Check, Checks, is_too_hard
from mdpkit.verification.ranges import Ranges, Setting, bounds
from mdpkit.verification.report import Failure, Refuted, Report, Tally, describe_setting
from mdpkit.verification.shrinking import shrink
from mdpkit.verification.solved import Solved


def verify(
    model: str | os.PathLike[str],
    *,
    examples: int = 100,
    seed: int = 0,
    params: Mapping[str, Any] | None = None,
    objective: str | None = None,
) -> Report:
    """Check a file's properties and the Bellman invariants over the ranges of its parameters.

    It tries the defaults, the corners and `examples` draws; or every setting, if those are no
    more. `params` pins parameters. A model that is faulty as it stands raises its error.
    """
    examples, seed = whole_number("examples", examples), whole_number("the seed", seed)
    parsed = read(model)
    parsed.objective(objective)  # A fault here is the same under every setting.
    ranges, checks = Ranges(parsed, params), Checks(parsed, seed)
    search = _Search(os.fspath(model), parsed, objective, seed, ranges, checks)
    settings, exhaustive = ranges.plan(examples, seed)
    for turn, setting in enumerate(settings):
        progress.report("verifying", turn / len(settings))
        with progress.listening(None) if len(settings) > 1 else nullcontext():
            search.visit(setting, turn)
    invariants = (check.tally for check in checks.invariants.values())
    return Report(
        properties=tuple(check.tally for check in checks.properties),
        invariants=tuple(tally for tally in invariants if tally != Tally(tally.name)),
        soundness=checks.soundness.tally,
        settings=len(settings),
        exhaustive=exhaustive,
        ranges={parameter.name: bounds(parameter) for parameter in ranges.free},
        fixed={parameter.name: parameter.default for parameter in ranges.fixed},
        unchecked=tuple(search.unchecked.values()),
    )


@dataclass
class _Search:
    """`unchecked` holds the reason for each setting that was too hard."""

    path: str
    model: Model
    objective: str | None
    seed: int
    ranges: Ranges
    checks: Checks
    unchecked: dict[str, str] = field(default_factory=dict)

    def visit(self, setting: Setting, turn: int) -> None:
        solved = Solved(self.model, setting, self.objective)
        if self._passes(self.checks.soundness, solved):
            for check in self.checks.due(solved.mdp, turn):
                self._passes(check, solved)

    def _passes(self, check: Check, solved: Solved) -> bool:
        try:
            check.tally += check.run(solved)
        except MdpError as error:
            if solved.params == self.ranges.defaults and self._is_fatal(error):
                raise
            if is_too_hard(error):
                reason = f"{describe_setting(solved.params)}: {error.diagnostics[0].message}"
                self.unchecked.setdefault(repr(solved.params), reason)
            elif not check.tally.failure:
                failure = self._smallest(check, solved.params, error)
                check.tally = replace(check.tally, failure=failure)
            return False
        return True

    def _is_fatal(self, error: MdpError) -> bool:
        """At the defaults. Under pinned parameters a fault is a finding, so it can be rerun."""
        if isinstance(error, Refuted):
            return False
        is_finding = self.ranges.pinned and self.ranges.is_assumed(self.ranges.defaults)
        return is_too_hard(error) or not is_finding

    def _smallest(self, check: Check, setting: Setting, error: MdpError) -> Failure:
        def fails(candidate: Setting) -> bool:
            nonlocal error
            solved = Solved(self.model, candidate, self.objective)
            with progress.listening(None):
                if check is not self.checks.soundness and _fault(self.checks.soundness, solved):
                    return False
                if (again := _fault(check, solved)) is None or is_too_hard(again):
                    return False
            error = again
            return True

        setting = shrink(self.ranges, setting, fails)
        state, sides = (error.state, error.sides) if isinstance(error, Refuted) else (None, {})
        finding, command = error.diagnostics[0], self._command(setting)
        return Failure(check.tally.name, setting, state, sides, finding, command)

    def _command(self, setting: Setting) -> str:
        words = ["mdpkit", "verify", self.path]
        for name, value in setting.items():
            words += ["--set", f"{name}={describe_value(value)}"]
        words += ["--objective", self.objective] if self.objective else []
        words += ["--seed", str(self.seed)] if self.seed else []
        return shlex.join(words)


def _fault(check: Check, solved: Solved) -> MdpError | None:
    try:
        check.run(solved)
    except MdpError as error:
        return error
    return None
