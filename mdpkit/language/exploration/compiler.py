"""This module compiles a world, and those that it changes into, to an `MDP`.

A model is explored flat until its steps prove to be wide. It is then compiled into stages, and
stays so unless the flat matrix is small or as quick.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from mdpkit import limits
from mdpkit.core.mdp import MDP, Change
from mdpkit.core.names import Names
from mdpkit.core.objectives import Objective
from mdpkit.core.outcomes import Outcomes
from mdpkit.core.sampling import StagedSampler
from mdpkit.core.stages import csr
from mdpkit.core.transitions import FlatTransitions, Transitions
from mdpkit.core.types import Floats, Ints, Mask
from mdpkit.errors import LimitError
from mdpkit.language import program as core
from mdpkit.language.evaluation.budget import TooLarge, Wide
from mdpkit.language.evaluation.evaluate import evaluate_as
from mdpkit.language.evaluation.execute import Ledger
from mdpkit.language.evaluation.space import Keys
from mdpkit.language.evaluation.values import Value
from mdpkit.language.evaluation.world import World
from mdpkit.language.exploration.afterstates import AfterstateExpander
from mdpkit.language.exploration.amounts import Amounts
from mdpkit.language.exploration.assembly import assemble
from mdpkit.language.exploration.factoring import Factored, FactoredSearch, Narrow, Unfit
from mdpkit.language.exploration.folding import Folder
from mdpkit.language.exploration.grids import grid_of
from mdpkit.language.exploration.keysets import positions, union
from mdpkit.language.exploration.labels import Labels, numeric_arguments, spell_all
from mdpkit.language.exploration.objectives import check_objective, constraints_of, objective_of
from mdpkit.language.exploration.pieces import PATIENCE, FlatExpander, Piece
from mdpkit.language.exploration.policies import Policies
from mdpkit.language.exploration.search import Exploration
from mdpkit.language.exploration.sizes import Size
from mdpkit.language.exploration.starts import StartDistribution, start_of
from mdpkit.language.lowering.liveness import statements_in, tallies_of
from mdpkit.language.lowering.rewriting import for_objective, hides_goal, is_duration, reweighted
from mdpkit.language.program import literal

T = TypeVar("T")
Tests = tuple[core.Expression, ...]

_MANY_STATES = 100_000
"""With so many states, an expression is evaluated often enough to repay folding its constants."""


class Compiled(NamedTuple):
    """The dynamics of one world, in which more reward is better. `keys` may end with `end`."""

    keys: Keys
    terminal: Mask
    offsets: Ints
    codes: Ints
    labels: list[Labels]
    operator: Transitions
    rewards: Floats
    errors: Floats | None
    tallies: tuple[Floats, ...]
    build_outcomes: Callable[[], Any] | None
    tests: Tests
    """Those that made states terminal."""
    has_stages: bool = False
    """Whether it was compiled by stages, which may have been multiplied out since."""


Dynamics: TypeAlias = Callable[
    [Sequence[World], Sequence[StartDistribution], core.Objective, Ledger, bool], list[Compiled]
]
"""What can stand in for `compile_dynamics`."""


def compile_worlds(
    worlds: Sequence[tuple[int, World]],
    objective: core.Objective,
    tallies: Sequence[str] = (),
    dynamics: Dynamics | None = None,
) -> MDP:
    """Return the model of the first world, with a change for each of the others.

    Args:
        worlds: Each world, with the number of steps after which it begins.
        objective: It may differ from the program's.
        tallies: The amounts to compute at once, besides those that the program names.
        dynamics: Another way to the states, the pairs and the transitions.

    Raises:
        ModelError: If a state that can be reached has a fault.
        LimitError: If the model is too large.
    """
    steps, each = zip(*worlds, strict=True)
    check_objective(each[0], objective)
    ends_at_target = hides_goal(each[0].program, objective)
    if (program := for_objective(each[0].program, objective)) is not each[0].program:
        each = tuple(World(program, world.given) for world in each)
    starts = [start_of(world) for world in each]
    named = (name for name in tallies_of(program.actions) if name not in core.WEIGHTS)
    ledger, models = Ledger((*tallies, *named)), []
    found = (dynamics or compile_dynamics)(each, starts, objective, ledger, ends_at_target)
    for number, compiled in enumerate(found):
        known = dict(zip(ledger.tallies, compiled.tallies, strict=True))
        timing = _timing(each[number], compiled, known.pop(core.TIME, None))
        tally_all = partial(_all_amounts, worlds, objective, dynamics, number)
        amounts = Amounts(program, known, compiled.rewards, objective, tally_all)
        model = _model(each[number], objective, compiled, starts[number])
        models.append(replace(model, amounts=amounts, **timing))
    changes = tuple(map(Change, steps[1:], models[1:]))
    return replace(models[0], changes=changes) if changes else models[0]


def _all_amounts(
    worlds: Sequence[tuple[int, World]],
    objective: core.Objective,
    dynamics: Dynamics | None,
    number: int,
) -> Mapping[str, Floats]:
    mdp = compile_worlds(worlds, objective, ("reward", "cost"), dynamics)
    return (mdp.changes[number - 1].world if number else mdp).amounts


def compile_dynamics(
    worlds: Sequence[World],
    starts: Sequence[StartDistribution],
    objective: core.Objective,
    ledger: Ledger,
    ends_at_target: bool,
) -> list[Compiled]:
    """Explore the worlds from their starts, and return the dynamics of each."""
    roots = union(start.roots for start in starts) if len(starts) > 1 else starts[0].roots
    explore = partial(_search, worlds, roots, ledger=ledger)
    search, _ = explored(
        explore, lambda found: not found.faulty, worlds[0], objective, ends_at_target
    )
    if search.faulty:
        from mdpkit.language.exploration.reports import error_of

        raise error_of(search, starts[0].keys, objective.kind)
    sign = -1.0 if objective.minimize else 1.0
    if isinstance(search, FactoredSearch):
        try:
            return [_factored(model, sign) for model in search.models]
        except TooLarge as excess:
            raise excess.error() from None
    keys = search.keys
    return [_flat(e, keys, p, sign) for e, p in zip(search.expanders, search.pieces, strict=True)]


def explored(
    explore: Callable[[Tests], T],
    is_sound: Callable[[T], bool],
    world: World,
    objective: core.Objective,
    ends_at_target: bool,
) -> tuple[T, Tests]:
    """Return what `explore` finds, and the terminal tests that it was given.

    Nothing after a target counts, so a model need not say how play goes on from there. If it does
    not, or goes past a limit, the target becomes terminal.
    """
    terminal = world.program.terminal
    if target := objective.arguments.get("condition"):
        with suppress(LimitError):
            if not ends_at_target and is_sound(found := explore(terminal)):
                return found, terminal
        terminal = (*terminal, target)
    return explore(terminal), terminal


def _search(
    worlds: Sequence[World], roots: Keys, terminal: Tests, ledger: Ledger
) -> Exploration | FactoredSearch:
    def flat(patience: float | None) -> Exploration:
        return Exploration([FlatExpander(w, terminal, ledger, patience) for w in worlds], roots)

    def factored(patient: bool) -> FactoredSearch:
        expanders = [AfterstateExpander(world, terminal, ledger) for world in worlds]
        return FactoredSearch(expanders, roots, patient)

    try:
        return flat(PATIENCE)
    except Wide as wide:
        refusal = wide.refusal
    try:
        with suppress(Narrow):
            return factored(patient=refusal is not None)
        with suppress(Wide):
            return flat(math.inf)
        return factored(patient=True)
    except Unfit as unfit:
        reason, seen = unfit.excess, unfit.seen
    try:
        if refusal:
            raise refusal
        Size().check_estimate(FlatExpander(worlds[0], terminal, ledger), seen)
        return flat(None)
    except LimitError as error:
        raise _with_reason(error, reason) from None


def _with_reason(refusal: LimitError, excess: TooLarge) -> LimitError:
    """Add to the refusal of the flat form why the factored one did not fit, unless that is all."""
    flat, factored = refusal.diagnostics[0], excess.error().diagnostics[0]
    if flat.message == factored.message and excess.limit is not limits.TRANSITIONS:
        return refusal
    note = f"kept factored, {factored.message} ({excess.limit.variable})"
    return LimitError(replace(flat, notes=(*flat.notes, note)))


def _flat(expander: FlatExpander, keys: Keys, pieces: list[Piece], sign: float) -> Compiled:
    with expander.world.running():
        whole = assemble(keys, pieces)
    itemize = partial(_outcomes, expander.world, expander.terminal, keys, sign)
    return Compiled(
        *whole[:5],
        FlatTransitions(csr(whole.probabilities, whole.targets, whole.indptr, len(keys))),
        _signed(whole.rewards, sign),
        whole.errors,
        whole.tallies,
        None if whole.errors is None else itemize,
        expander.terminal,
    )


def _outcomes(world: World, terminal: Tests, keys: Keys, sign: float) -> Outcomes:
    """Expand the states of a flat model once more, with each reward told apart."""
    pieces, size = [], Size()
    for piece, _ in FlatExpander(world, terminal, Ledger(itemized=True)).expand(keys):
        pieces.append(piece)
        size = size.plus([piece.size])
        limits.TRANSITIONS.check(size.transitions, "with each reward told apart, the model")
    with world.running():
        whole = assemble(keys, pieces)
    earned = _signed(np.asarray(whole.earned), sign)
    return Outcomes(whole.indptr, whole.targets, whole.probabilities, earned)


def _factored(model: Factored, sign: float) -> Compiled:
    errors = model.add_expected_amounts()
    itemize = partial(_sampler, model.world, model.expander.terminal, model.keys, sign)
    return Compiled(
        model.keys,
        model.terminal,
        model.offsets,
        model.codes,
        model.labels,
        model.operator(model.keys).flat_if_better(),
        _signed(model.rewards, sign),
        errors,
        model.tallies,
        None if errors is None else itemize,
        model.expander.terminal,
        has_stages=True,
    )


def with_rewards(
    known: Compiled,
    world: World,
    rewards: Floats,
    errors: Floats | None,
    tallies: tuple[Floats, ...],
    sign: float,
) -> Compiled:
    """Return the dynamics of a `world` that differs from a `known` one only in what it earns."""
    itemize = _sampler if known.has_stages else _outcomes
    build = None if errors is None else partial(itemize, world, known.tests, known.keys, sign)
    rewards = _signed(rewards, sign)
    return known._replace(rewards=rewards, errors=errors, tallies=tallies, build_outcomes=build)


def _sampler(world: World, terminal: Tests, keys: Keys, sign: float) -> StagedSampler:
    """Build the stages of a factored model once more, with each reward told apart."""
    try:
        expander = AfterstateExpander(world, terminal, Ledger(itemized=True))
        return Factored(expander, keys).sampler(sign)
    except TooLarge as excess:
        raise excess.error("to sample it, each reward is told apart") from None


def _signed(rewards: Floats, sign: float) -> Floats:
    """Turn rewards into costs, in place, if the model minimizes."""
    return rewards if sign > 0 else np.subtract(0.0, rewards, out=rewards)


def _timing(world: World, compiled: Compiled, durations: Floats | None) -> dict[str, Any]:
    """Return the fields of an `MDP` that say how long its steps take."""
    if durations is None:
        return {}
    durations[compiled.offsets[:-1][compiled.terminal]] = 1.0
    after_draws = statements_in(s for action in world.program.actions for s in action.step.random)
    build = partial(_drawn_durations, world, compiled.tests, compiled.keys)
    is_drawn = any(map(is_duration, after_draws))
    return {"durations": durations, "build_durations": build if is_drawn else None}


def _drawn_durations(world: World, terminal: Tests, keys: Keys) -> Outcomes:
    program = reweighted(world.program, {core.TIME: literal(world.program.at, 1.0)}, 1.0)
    outcomes = _outcomes(World(program, world.given), terminal, keys, 1.0)
    return replace(outcomes, rewards=np.where(outcomes.rewards > 0, outcomes.rewards, 1.0))


def _model(
    world: World, objective: core.Objective, compiled: Compiled, start: StartDistribution
) -> MDP:
    keys = compiled.keys
    has_end = keys[-1] == world.space.size
    distribution = np.zeros(len(keys))
    distribution[positions(keys, start.keys)] = start.probabilities
    with world.running():
        labels, exact, directions = spell_all(world.program, compiled.labels)
    names = Names(
        world.space.columns(keys[:-1] if has_end else keys),
        compiled.codes,
        tuple(labels),
        end=len(keys) - 1 if has_end else None,
        action_arguments=numeric_arguments(world.program, compiled.labels),
        exact_labels={a: b for a, b in zip(labels, exact, strict=True) if a != b},
    )
    policies = Policies(world, keys, compiled.terminal, compiled.offsets, names)
    return MDP(
        operator=compiled.operator,
        rewards=compiled.rewards,
        reward_errors=compiled.errors,
        offsets=compiled.offsets,
        terminal=compiled.terminal,
        start=distribution,
        objective=_objective(world, objective, keys, compiled.terminal),
        constraints=constraints_of(world, objective),
        names=names,
        grid=grid_of(world, dict(zip(labels, directions, strict=True))),
        build_outcomes=compiled.build_outcomes,
        tells_costs_from_rewards="reward" not in objective.arguments,
        policies={name: partial(policies.probabilities, name) for name in world.program.policies},
    )


def _objective(world: World, objective: core.Objective, keys: Keys, terminal: Mask) -> Objective:
    """Evaluate a target in all states but `end`, and `final` in those that are not terminal."""
    asked = keys < world.space.size if "condition" in objective.arguments else ~terminal

    def by_state(node: core.Expression, check: Callable[[Value], Value]) -> Any:
        if len(keys) > _MANY_STATES:
            with world.running():
                node = Folder(world).fold(node, {})
        found = world.over(keys[asked], partial(evaluate_as, check, node))
        values = np.zeros(len(asked), found.dtype)
        values[asked] = found
        return values

    return objective_of(world, objective, by_state)
