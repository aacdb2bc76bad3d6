"""This module defines `MDP`, the frozen model that solvers and learners read."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from mdpkit import limits
from mdpkit.core import arrays, layouts, samples
from mdpkit.core.arguments import float_array, state_mask, whole_number
from mdpkit.core.factored import FactoredTransitions, sharing_rows
from mdpkit.core.grid import Grid
from mdpkit.core.hooks import Displayable
from mdpkit.core.names import NO_ACTION, Names
from mdpkit.core.objectives import Constraint, Objective, check_objective
from mdpkit.core.outcomes import Outcomes
from mdpkit.core.rows import offsets_of, owners, sizes_of
from mdpkit.core.sampling import StagedSampler
from mdpkit.core.stages import csr
from mdpkit.core.transitions import Transitions
from mdpkit.core.types import Csr, Floats, Ints, Mask, freeze
from mdpkit.errors import Diagnostic, MdpError, ModelError

if TYPE_CHECKING:
    import networkx as nx


@dataclass(frozen=True)
class Change:
    """A change of the world: after `steps` steps, a learner is in `world`, with the same states."""

    steps: int
    world: MDP


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MDP(Displayable):
    """A finite Markov decision process. Get one from `load`, `from_arrays` or `from_pairs`.

    Attributes:
        operator: The probabilities, with a row for each state-action pair, in whatever form they
            are stored.
        rewards: (n_pairs,) the expected rewards, which are costs if the objective minimizes.
        offsets: (n_states + 1,) the pairs of state `s` are `offsets[s]:offsets[s + 1]`.
        terminal: (n_states,) a mask. A terminal state has one free self-loop, labelled `-`.
        start: (n_states,) the distribution of the first state.
        objective: What to optimize.
    """

    operator: Transitions
    rewards: Floats
    offsets: Ints
    terminal: Mask
    start: Floats
    objective: Objective
    names: Names
    grid: Grid | None = None
    changes: tuple[Change, ...] = ()
    reward_errors: Floats | None = None
    """By pair, how far `rewards` may be from the exact mean of the outcomes' rewards, if at all."""
    amounts: Mapping[str, Floats] = field(default_factory=dict)
    """By name, the expected amount of each pair, as written: a cost is positive."""
    build_outcomes: Callable[[], Outcomes | StagedSampler] | None = None
    """Where a step's reward is not always its mean, this builds the outcomes on first use."""
    tells_costs_from_rewards: bool = False
    """True for a file's model, whose costs are negative rewards whatever the objective."""
    constraints: tuple[Constraint, ...] = ()
    """The limits on `amounts` that a solution must meet from the start."""
    durations: Floats | None = None
    """By pair, the mean time that a step takes, which is above 0. `None` means 1 for all."""
    build_durations: Callable[[], Outcomes] | None = None
    """Where a duration depends on what is drawn, this builds outcomes with durations as rewards."""
    policies: Mapping[str, Callable[[], Floats]] = field(default_factory=dict)
    """By name, what computes the probability with which a policy of the file takes each pair."""

    def __post_init__(self) -> None:
        check_objective(self.objective)
        object.__setattr__(self, "objective", self.objective.for_states(self.n_states))
        freeze(self.rewards, self.reward_errors, self.offsets, self.terminal, self.start)
        if isinstance(self.durations, list | tuple | np.ndarray):
            object.__setattr__(self, "durations", float_array("durations", self.durations))
        freeze(self.durations)

    def __setstate__(self, fields: dict[str, Any]) -> None:
        # Pickle makes arrays writable again.
        vars(self).update(fields)
        self.__post_init__()

    @classmethod
    def from_arrays(
        cls,
        P: Any,
        R: Any,
        *,
        objective: Objective,
        terminal: Any = None,
        start: Any = None,
        axes: str = "ast",
    ) -> MDP:
        """Build a model from a matrix for each action.

        Args:
            P: `P[a][s, s']`, dense or sparse, or a dict of matrices by action. Data frames are
                aligned by their labels.
            R: `R[s]`, `R[s, a]` or `R[a][s, s']`. A reward that is masked or `-inf` forbids the
                action, as does the cost `inf` if the objective minimizes.
            objective: What to optimize.
            terminal: A mask or state numbers. The rows of those states are ignored.
            start: A state, several, or a distribution of floats. By default it is uniform over the
                states that are not terminal.
            axes: The order of the axes of `P`, and of `R` if it has three: state, action and
                target. "sat" is QuantEcon's, and "sta" that of MATLAB and R.

        Returns:
            The model.

        Raises:
            ModelError: The shapes do not fit, or a row is no distribution.
        """
        return cls._of_pairs(layouts.pairs_by_action(P, R, axes), objective, terminal, start)

    @classmethod
    def from_pairs(
        cls,
        P: Any,
        R: Any,
        states: Any,
        *,
        objective: Objective,
        terminal: Any = None,
        start: Any = None,
        actions: Sequence[Any] | None = None,
    ) -> MDP:
        """Build a model from a row for each state-action pair.

        Args:
            P: `P[i, s']`, dense or sparse. Rows may come in any order; a state's keep theirs.
            R: `R[i]` or `R[i, s']`.
            states: The state of which each row is an action.
            objective: What to optimize.
            terminal: As for `from_arrays`.
            start: As for `from_arrays`.
            actions: A label for each row.

        Returns:
            The model.

        Raises:
            ModelError: The shapes do not fit, or a row is no distribution.
        """
        pairs = layouts.pairs_by_row(P, R, states, actions)
        return cls._of_pairs(pairs, objective, terminal, start)

    @classmethod
    def from_samples(
        cls, steps: Any, *, like: MDP | None = None, objective: Objective | None = None
    ) -> MDP:
        """Estimate a model from sampled steps: each outcome gets its observed frequency.

        A pair that no step tries makes no progress and earns the worst reward seen, or 0 if that
        is worse. A `ModelWarning` counts such pairs.

        Args:
            steps: A dict or a data frame with the columns `state`, `action`, `reward` and `next`,
                and optionally `episode`, `step`, `done` and `duration`, as `Episodes.steps` has
                them. A cost is a negative reward.
            like: A model whose states, actions, start and objective the estimate shares. States
                are then numbers, and actions are numbers within the state, or labels. Without it,
                the model has the states and actions that occur, and starts as the episodes do.
            objective: What to optimize. It is needed without `like`.

        Returns:
            The estimated model.

        Raises:
            ModelError: A column is missing, or a row does not fit `like`.
        """
        return cls(**samples.estimate(steps, like, objective))

    @classmethod
    def _of_pairs(cls, pairs: arrays.Pairs, objective: Objective, terminal: Any, start: Any) -> MDP:
        check_objective(objective)
        fields = arrays.assemble(pairs, terminal, start, objective)
        fields["operator"] = sharing_rows(fields["operator"].tocsr())
        return cls(objective=objective, **fields)

    @property
    def transitions(self) -> Csr:
        """The `csr_array` with a row for each pair. A factored model is multiplied out for it."""
        return self.operator.tocsr()

    @property
    def n_states(self) -> int:
        """The number of states."""
        return len(self.terminal)

    @property
    def n_pairs(self) -> int:
        """The number of state-action pairs."""
        return len(self.rewards)

    @property
    def ends(self) -> Mask:
        """The mask of the states in which an episode is over, being terminal or a target."""
        target = self.objective.target
        return self.terminal if target is None else self.terminal | target

    @cached_property
    def outcomes(self) -> Outcomes:
        """Each (next state, reward) that a pair can give, with its probability.

        A factored model is multiplied out for it, or raises `LimitError`.
        """
        if isinstance(self.operator, FactoredTransitions):
            self.operator.check_flat_size()
        source = self._outcome_source
        return source if isinstance(source, Outcomes) else source.outcomes()

    @cached_property
    def duration_outcomes(self) -> Outcomes | None:
        """Each (next state, duration) that a pair can give, if a duration depends on the draw."""
        return self.build_durations() if self.build_durations else None

    @cached_property
    def _outcome_source(self) -> Outcomes | StagedSampler:
        if self.build_outcomes:
            return self.build_outcomes()
        if isinstance(self.operator, FactoredTransitions):
            return StagedSampler.of_means(self.operator, self.rewards)
        by_transition = np.repeat(self.rewards, np.diff(self.transitions.indptr))
        return Outcomes.of_matrix(self.transitions, by_transition)

    @cached_property
    def _sampler(self) -> Outcomes | StagedSampler:
        return self.outcomes if self.operator.is_flat else self._outcome_source

    def index(self, number: int | None = None, /, **variables: Any) -> int:
        """Find a state by its variables, or check its number.

        Args:
            number: The state's number.
            **variables: Its variables instead, as in `stock=3`.

        Returns:
            The state's number.

        Raises:
            MdpError: There is no such state.
        """
        if number is None:
            return self.names.index(variables)
        if variables:
            raise MdpError("give a state by its number or by its variables, not both")
        if isinstance(number, str | dict):
            names = ", ".join(f"{variable.name}=..." for variable in self.names.variables)
            raise MdpError(f"give a state by its number or by keywords, as in ({names})")
        return whole_number("a state's number", number, 0, self.n_states - 1)

    def state(self, number: int) -> dict[str, Any]:
        """Return the variables of a state.

        Args:
            number: The state's number.

        Returns:
            Their values by name. The state `end` has none.

        Raises:
            MdpError: There is no such state.
        """
        return self.names.state(self.index(number))

    def pairs(self, number: int) -> slice:
        """Return where a state's actions are in an array by pair.

        Args:
            number: The state's number.

        Returns:
            A slice of `rewards`, of `q`, or of the rows of `transitions`.

        Raises:
            MdpError: There is no such state.
        """
        number = self.index(number)
        return slice(self.offsets.item(number), self.offsets.item(number + 1))

    def actions(self, number: int) -> list[str]:
        """Return the actions of a state.

        Args:
            number: The state's number.

        Returns:
            Their labels in order, such as `"order(3)"`.

        Raises:
            MdpError: There is no such state.
        """
        return list(self.names.labels(self.pairs(number)))

    def has_same_pairs(self, other: MDP) -> bool:
        """Return whether every state has the same actions, in the same order, in both models."""
        return (
            self.names.action_labels == other.names.action_labels
            and np.array_equal(self.offsets, other.offsets)
            and np.array_equal(self.names.action_codes, other.names.action_codes)
        )

    def with_objective(self, objective: Objective) -> MDP:
        """Return the model that the same file or arrays would give with another objective.

        Args:
            objective: Such as `Discounted(0.9)`.

        Returns:
            The new model. If the sense changes, the `rewards` of a file's model are negated, and
            those of arrays are kept.

        Raises:
            MdpError: That is no objective, or its arrays do not fit the states.
        """
        changes = tuple(replace(c, world=c.world.with_objective(objective)) for c in self.changes)
        other = replace(self, objective=objective, changes=changes)
        if objective.minimize == self.objective.minimize or not self.tells_costs_from_rewards:
            return other
        negated = self.build_outcomes and partial(_negated, self)
        return replace(other, rewards=0.0 - self.rewards, build_outcomes=negated)

    def with_rewards(self, rewards: Any) -> MDP:
        """Return this model with other rewards. Its amounts and all else stay, and are not copied.

        Args:
            rewards: By pair, or by the state in which a step starts. They are costs if the
                objective minimizes. Those of terminal states are ignored.

        Returns:
            The new model.

        Raises:
            ModelError: The shape does not fit, or a reward is not finite.
        """
        given = float_array("rewards", rewards)
        if given.shape not in ((self.n_pairs,), (self.n_states,)):
            shapes = f"({self.n_pairs},) by pair or ({self.n_states},) by state"
            raise ModelError(f"rewards has shape {given.shape}, not {shapes}")
        if len(given) != self.n_pairs:
            given = given.repeat(np.diff(self.offsets))
        given[self.offsets[:-1][self.terminal]] = 0.0
        if (bad := np.flatnonzero(~np.isfinite(given))).size:
            raise ModelError(f"the reward of pair {bad[0]} is {given[bad[0]]}")
        return replace(self, rewards=given, reward_errors=None, build_outcomes=None)

    def with_terminal(self, states: Any) -> MDP:
        """Return this model with further terminal states.

        Args:
            states: A mask, or state numbers.

        Returns:
            The new model, whose states keep their numbers.

        Raises:
            MdpError: `states` does not fit the model.
            LimitError: The model is factored, and too large to multiply out.
        """
        terminal = self.terminal | state_mask("terminal", states, self.n_states)
        if (terminal == self.terminal).all():
            return self
        is_kept = ~terminal.repeat(np.diff(self.offsets))
        is_kept[self.offsets[:-1]] = True
        cut = _Termination(np.flatnonzero(is_kept), owners(self.offsets)[is_kept], terminal)
        labels = tuple(dict.fromkeys([*self.names.action_labels, NO_ACTION]))
        codes = cut.by_pair(self.names.action_codes.astype(np.int32), labels.index(NO_ACTION))
        # The label of a loop may be new, and has no argument.
        n_new = len(labels) - len(self.names.action_labels)
        padding: Any = np.ma.MaskedArray(np.zeros(n_new, np.int8), True)
        append: Any = np.ma.append
        arguments = {name: append(a, padding) for name, a in self.names.action_arguments.items()}
        matrix = self.transitions
        rows = cut.outcomes(partial(Outcomes.of_matrix, matrix, matrix.data))
        matrix = csr(rows.probabilities, rows.next_states, rows.offsets, self.n_states)
        outcomes = partial(cut.outcomes, partial(getattr, self, "outcomes"))
        timed = self.build_durations and partial(cut.outcomes, self.build_durations, 1.0)
        return replace(
            self,
            operator=sharing_rows(matrix),
            rewards=cut.by_pair(self.rewards),
            offsets=offsets_of(np.bincount(cut.states)),
            terminal=terminal,
            names=replace(
                self.names, action_codes=codes, action_labels=labels, action_arguments=arguments
            ),
            changes=tuple(replace(c, world=c.world.with_terminal(terminal)) for c in self.changes),
            reward_errors=None if self.reward_errors is None else cut.by_pair(self.reward_errors),
            amounts={name: cut.by_pair(amount) for name, amount in self.amounts.items()},
            build_outcomes=self.build_outcomes and outcomes,
            durations=None if self.durations is None else cut.by_pair(self.durations, 1.0),
            build_durations=timed,
            policies={name: partial(cut.policy, build) for name, build in self.policies.items()},
        )

    def step(self, state: int, action: int, rng: np.random.Generator) -> tuple[int, float, bool]:
        """Sample one step.

        Args:
            state: The state's number.
            action: The action's number within that state.
            rng: The source of the random number.

        Returns:
            The next state, a reward that really occurs, and whether that state is terminal. More
            reward is always better: a cost comes as a negative reward.

        Raises:
            MdpError: There is no such state or action.
        """
        pairs = self.pairs(state)
        action = whole_number("this state's action", action, 0, pairs.stop - pairs.start - 1)
        if not hasattr(rng, "random"):
            raise MdpError(f"rng must be a generator such as np.random.default_rng(), not {rng!r}")
        next_state, reward = self.sampler(pairs.start + action, rng.random())
        return next_state, self.objective.sign * reward + 0.0, self.terminal.item(next_state)

    @property
    def sampler(self) -> Callable[[int, float], tuple[int, float]]:
        """The step function without checks, whose reward has the sense of `rewards`.

        It maps a pair and one uniform number in [0, 1) to the next state and the reward.
        """
        return self._sampler.sample

    def sample(self, pairs: Ints, uniforms: Floats) -> tuple[Ints, Floats]:
        """Return what `sampler` gives for each of `pairs` and `uniforms`, as two arrays."""
        return self._sampler.sample_many(pairs, uniforms)

    def predecessor_graph(self) -> nx.MultiDiGraph[int]:
        """Return the transitions, reversed, as a networkx graph.

        Returns:
            An edge from s' to s for each action that can lead from s to s'. Its key is the action's
            number within s, and it carries `action` and `probability`.

        Raises:
            LimitError: There would be too many edges.
        """
        from mdpkit.core.graphs import predecessor_graph

        limits.EDGES.check(self.operator.flat_size, "the predecessor graph")
        matrix = self.transitions
        edges = owners(matrix.indptr), matrix.indices, matrix.data
        return predecessor_graph(self.offsets, self.names, *edges)

    def __repr__(self) -> str:
        return f"<MDP: {self.n_states:,} states, {self.n_pairs:,} pairs, {self.objective}>"


@dataclass(frozen=True, eq=False)
class _Termination:
    """The `pairs` that stay, and their `states`, once each `terminal` state has only a loop.

    Its methods cut an array or a table down to those pairs, and give the loops the value
    `of_loops`.
    """

    pairs: Ints
    states: Ints
    terminal: Mask

    def by_pair(self, array: Any, of_loops: float = 0) -> Any:
        return np.where(self.terminal[self.states], of_loops, array[self.pairs])

    def policy(self, build: Callable[[], Floats]) -> Any:
        return self.by_pair(build(), 1.0)

    def outcomes(self, build: Callable[[], Outcomes], of_loops: float = 0.0) -> Outcomes:
        table, is_loop = build(), self.terminal[self.states]
        lengths = np.where(is_loop, 1, sizes_of(table.offsets, self.pairs))
        offsets = offsets_of(lengths)
        shifts = table.offsets[self.pairs] - offsets[:-1]
        entries = shifts.repeat(lengths) + np.arange(offsets[-1])
        columns = [c[entries] for c in (table.next_states, table.probabilities, table.rewards)]
        for column, value in zip(columns, (self.states[is_loop], 1.0, of_loops), strict=True):
            column[offsets[:-1][is_loop]] = value
        return Outcomes(offsets, *columns)


def check_model(mdp: object) -> None:
    """Refuse anything but an `MDP`."""
    if not isinstance(mdp, MDP):
        hint = "load it first, as in `mdpkit.load(path)`"
        raise MdpError(Diagnostic(f"expected an MDP, not {type(mdp).__name__}", help=hint))


def _negated(mdp: MDP) -> Outcomes | StagedSampler:
    return mdp._outcome_source.negated()
