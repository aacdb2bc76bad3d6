"""This module repeats the six classes of `agents`, and the loop of `driver`, as numba kernels.

It is all in one file because numba's cache notices no edit to another. Learned values and rewards
are to be maximized, whatever the model's sense. Zero is the blank of every record's fields, so that
the pages of a large model's unvisited part are never touched.
"""

# NumPy's annotations cannot give the fields of a record a type.
# mypy: disable-error-code="no-any-return"
import math
from enum import IntEnum
from typing import NamedTuple, TypeAlias

import numpy as np

from mdpkit.core.jit import inline, kernel
from mdpkit.core.types import Floats, Ints, Mask, RecordArray
from mdpkit.learning.phases import UNAVAILABLE
from mdpkit.learning.tabular import MIN_WEIGHT

STATE = np.dtype(
    [
        ("value", "f8"),  # The largest q of the pairs that the present phase allows.
        ("first", "u4"),  # Its first pair.
        ("n_known", "u4"),  # How many of its pairs planning may pick.
        ("arrivals", "u4"),  # The head of the list of outcomes that lead here.
        ("visited", "?"),  # Whether the agent has acted here.
    ],
    align=True,
)
PAIR = np.dtype(
    [
        ("state", "u4"),
        ("outcomes", "u4"),  # The head of the list of its outcomes.
        ("latest", "u4"),  # The one that happened last.
        ("place", "u4"),  # Where it stands in the queue.
        ("known", "?"),  # Whether it is among its state's `known`.
        ("tries", "i8"),
        ("tried_at", "i8"),
    ],
    align=True,
)
OUTCOME = np.dtype(
    [
        ("pair", "u4"),
        ("next_state", "u4"),
        ("next_of_pair", "u4"),
        ("next_arrival", "u4"),
        ("reward", "f8"),
        ("probability", "f8"),  # 0 once it is forgotten.
    ],
    align=True,
)
PLANNED = np.dtype(
    [("state", "u4"), ("pair", "u4"), ("next_state", "u4"), ("reward", "f8")], align=True
)
QUEUED = np.dtype([("priority", "f8"), ("pair", "u4")], align=True)
STATUS = np.dtype(
    [
        ("random", "u8"),
        ("steps", "i8"),
        ("updates", "i8"),
        ("reward", "f8"),
        ("n_visited", "i8"),
        ("n_outcomes", "i8"),
        ("n_queued", "i8"),
        # The episode under way, if there is one:
        ("playing", "?"),
        ("state", "i8"),
        ("next_pair", "i8"),  # The pair that Sarsa has chosen to take next, or -1.
        ("length", "i8"),
        ("return_", "f8"),
        ("weight", "f8"),  # The discount of its next reward.
    ],
    align=True,
)

_Position: TypeAlias = int | np.int64

_NO_PAIR = -1


class PhaseArrays(NamedTuple):
    """A `Phase` as arrays.

    The outcomes of row `i` are the entries `outcome_offsets[i]:outcome_offsets[i + 1]` of the next
    three arrays.
    """

    offsets: Ints
    pairs: Ints
    rows: Ints
    renumbered: bool
    outcome_offsets: Ints
    next_states: Ints
    rewards: Floats
    cumulative: Floats
    starts: Ints
    start_sums: Floats
    terminal: Mask
    discount: float
    sign: float


class Algorithm(IntEnum):
    """The agents that the loop knows, in the order of `agents.AGENTS`."""

    Q_LEARNING, SARSA, EXPECTED_SARSA, DYNA_Q, DYNA_Q_PLUS, SWEEPING = range(6)


class Settings(NamedTuple):
    """The settings of any of those agents. The loop sets `alpha` and `epsilon` in each episode."""

    method: int
    alpha: float
    epsilon: float
    alpha_decay: float
    initial_q: float
    memory: int = 1
    planning_steps: int = 0
    kappa: float = 0.0
    theta: float = 0.0


class Learner(NamedTuple):
    """All that an agent knows: arrays by state and by pair, its learned model and its queue.

    `outcomes` and the binary heap `queue` count from 1, so that 0 can end a linked list. Planning
    picks one of the first `n_visited` of `visited`, then one of that state's pairs in
    `known[first:first + n_known]`. `plan` holds the steps so drawn. `status` is a single record.
    """

    q: Floats
    n_updates: Ints
    states: RecordArray
    pairs: RecordArray
    outcomes: RecordArray
    visited: Ints
    known: Ints
    plan: RecordArray
    queue: RecordArray
    status: RecordArray


@kernel
def play(
    learner: Learner,
    agent: Settings,
    rates: tuple[Floats, Floats],
    phase: PhaseArrays,
    bounds: tuple[int, int, int],
    curve: Floats,
    episodes: RecordArray,
) -> tuple[int, int]:
    """Take steps until `curve` (the cumulative reward, by step) or `episodes` is full.

    `rates` are alpha and epsilon in each of `episodes`. `bounds` are the length and the step of the
    whole run at which an episode is truncated, and the run's count of updates at which to return
    early. Returns the numbers of steps and of episodes that were written.
    """
    status = learner.status[0]
    max_length, last_step, pause = bounds
    n_steps = n_episodes = 0
    agent = Settings(agent.method, rates[0][0], rates[1][0], *agent[3:])
    while n_episodes < len(episodes):
        ended = phase.terminal[status.state]
        if status.playing and (ended or status.length == max_length or status.steps == last_step):
            episode = episodes[n_episodes]
            episode.length, episode.return_ = status.length, status.return_
            episode.last_state, episode.truncated = status.state, not ended
            status.playing = False
            n_episodes += 1
        elif n_steps == len(curve) or status.updates >= pause:
            break
        elif status.playing:
            _step(learner, agent, phase)
            curve[n_steps] = status.reward
            n_steps += 1
        else:
            status.state = phase.starts[_draw(learner, phase.start_sums, 0, len(phase.starts))]
            status.playing, status.next_pair = True, _NO_PAIR
            status.length, status.return_, status.weight = 0, 0.0, 1.0
            agent = Settings(agent.method, rates[0][n_episodes], rates[1][n_episodes], *agent[3:])
    return n_steps, n_episodes


@kernel
def greedy(q: Floats, phase: PhaseArrays, policy: Ints) -> None:
    """Fill `policy` with the first action of each state that has the largest `q`."""
    for state in range(len(policy)):
        best = first = phase.offsets[state]
        for row in range(first + 1, phase.offsets[state + 1]):
            if q[_pair(phase, row)] > q[_pair(phase, best)]:
                best = row
        policy[state] = best - first


# Acting, and learning from a real step.


@inline
def _step(learner: Learner, agent: Settings, phase: PhaseArrays) -> None:
    """Act once, and learn from it."""
    status = learner.status[0]
    state, pair = status.state, status.next_pair
    if pair == _NO_PAIR or _row(phase, pair) == UNAVAILABLE:
        pair = _choose(learner, agent, phase, state)
    row = _row(phase, pair)
    first, stop = phase.outcome_offsets[row], phase.outcome_offsets[row + 1]
    outcome = _draw(learner, phase.cumulative, first, stop)
    next_state, earned = phase.next_states[outcome], phase.rewards[outcome]

    learner.states[state].visited = True
    status.state, status.next_pair = next_state, _NO_PAIR
    status.steps += 1
    status.length += 1
    status.reward += earned
    status.return_ += status.weight * earned
    status.weight *= phase.discount

    reward = phase.sign * earned
    if agent.method >= Algorithm.DYNA_Q:
        _observe(learner, agent, state, pair, next_state, reward)
    if agent.method == Algorithm.SWEEPING:
        _sweep(learner, agent, phase, pair)
        return
    target = reward + phase.discount * _bootstrap(learner, agent, phase, next_state)
    _update(learner, agent, phase, state, pair, target)
    if agent.method == Algorithm.DYNA_Q_PLUS:
        for row in range(phase.offsets[state], phase.offsets[state + 1]):
            _make_known(learner, state, _pair(phase, row))
    if agent.method >= Algorithm.DYNA_Q:
        _make_known(learner, state, pair)
        _plan(learner, agent, phase)


@inline
def _choose(learner: Learner, agent: Settings, phase: PhaseArrays, state: int) -> _Position:
    """Return an epsilon-greedy pair of `state`, with ties broken at random."""
    first, stop = phase.offsets[state], phase.offsets[state + 1]
    if _uniform(learner) < agent.epsilon:
        return _pair(phase, first + _random_below(learner, stop - first))
    best, ties = learner.states[state].value, 0
    for row in range(first, stop):
        ties += learner.q[_pair(phase, row)] == best
    to_skip = np.int64(_random_below(learner, ties)) if ties > 1 else 0
    chosen = np.int64(first)
    for row in range(first, stop - 1):
        to_skip -= learner.q[_pair(phase, row)] == best
        chosen += to_skip >= 0
    return _pair(phase, chosen)


@inline
def _bootstrap(learner: Learner, agent: Settings, phase: PhaseArrays, state: int) -> float:
    """Return the value of the next `state` in the agent's temporal-difference target."""
    best = learner.states[state].value
    if agent.method == Algorithm.SARSA:
        next_pair = learner.status[0].next_pair = _choose(learner, agent, phase, state)
        return learner.q[next_pair]
    if agent.method == Algorithm.EXPECTED_SARSA:
        first, stop, total = phase.offsets[state], phase.offsets[state + 1], 0.0
        for row in range(first, stop):
            total += learner.q[_pair(phase, row)]
        return (1 - agent.epsilon) * best + agent.epsilon * total / (stop - first)
    return best


@inline
def _update(
    learner: Learner, agent: Settings, phase: PhaseArrays, state: int, pair: int, target: float
) -> None:
    """Move the pair's value towards `target`, and keep its state's value the largest."""
    q, here = learner.q, learner.states[state]
    alpha = agent.alpha
    if agent.alpha_decay:
        learner.n_updates[pair] += 1
        alpha /= learner.n_updates[pair] ** agent.alpha_decay
    old = q[pair]
    best = q[pair] = old + alpha * (target - old)
    # This tests whether the best action got worse. With `and`, its branches would be mispredicted.
    if (old - best) * (old == here.value) > 0:
        for row in range(phase.offsets[state], phase.offsets[state + 1]):
            best = max(best, q[_pair(phase, row)])
        here.value = best
    else:
        here.value = max(best, here.value)
    learner.status[0].updates += 1


# The learned model, and Dyna's planning with it.


@inline
def _observe(
    learner: Learner, agent: Settings, state: int, pair: int, next_state: int, reward: float
) -> None:
    """Shift the pair's learned distribution towards what has just happened."""
    status, tried = learner.status[0], learner.pairs[pair]
    tried.state, tried.tried_at = state, status.steps
    tried.tries += 1
    rate = 1 / min(tried.tries, agent.memory)

    tried.latest, others = 0, 0.0
    index = tried.outcomes
    while index:
        outcome = learner.outcomes[index]
        if outcome.next_state == next_state and outcome.reward == reward:
            tried.latest = index
        else:
            faded = outcome.probability * (1 - rate)
            outcome.probability = faded if faded > MIN_WEIGHT * rate else 0.0
            others += outcome.probability
        index = outcome.next_of_pair
    if not tried.latest:
        status.n_outcomes += 1
        new, there = learner.outcomes[status.n_outcomes], learner.states[next_state]
        new.pair, new.next_state, new.reward = pair, next_state, reward
        new.next_of_pair, new.next_arrival = tried.outcomes, there.arrivals
        tried.outcomes = tried.latest = there.arrivals = status.n_outcomes
    learner.outcomes[tried.latest].probability = 1 - others


@inline
def _make_known(learner: Learner, state: int, pair: _Position) -> None:
    """Let Dyna's planning pick this pair from now on."""
    status, here = learner.status[0], learner.states[state]
    if not learner.pairs[pair].known:
        if not here.n_known:
            learner.visited[status.n_visited] = state
            status.n_visited += 1
        learner.pairs[pair].known = True
        learner.known[here.first + here.n_known] = pair
        here.n_known += 1


@inline
def _plan(learner: Learner, agent: Settings, phase: PhaseArrays) -> None:
    """Make Dyna's planning updates: Q-learning on steps drawn from the learned model.

    All states are drawn first, then all pairs and then all outcomes, so that cache misses overlap.
    """
    status = learner.status[0]
    for step in learner.plan:
        step.state = learner.visited[_random_below(learner, status.n_visited)]
    for step in learner.plan:
        here = learner.states[step.state]
        step.pair = learner.known[here.first + _random_below(learner, here.n_known)]
    for step in learner.plan:
        tried = learner.pairs[step.pair]
        step.next_state, step.reward = step.state, 0.0
        if tried.latest:
            outcome = learner.outcomes[_sample_model(learner, step.pair)]
            step.next_state, step.reward = outcome.next_state, outcome.reward
        if agent.kappa:
            step.reward += agent.kappa * math.sqrt(status.steps - tried.tried_at)
    for step in learner.plan:
        if _row(phase, step.pair) != UNAVAILABLE:
            target = step.reward + phase.discount * learner.states[step.next_state].value
            _update(learner, agent, phase, step.state, step.pair, target)


@inline
def _sample_model(learner: Learner, pair: int) -> int:
    """Return an outcome drawn from the pair's learned distribution."""
    tried = learner.pairs[pair]
    if learner.outcomes[tried.latest].probability < 1:
        index, left = tried.outcomes, _uniform(learner)
        while index:
            left -= learner.outcomes[index].probability
            if left < 0:
                return index
            index = learner.outcomes[index].next_of_pair
    return tried.latest


# Prioritized sweeping and its queue.


@inline
def _sweep(learner: Learner, agent: Settings, phase: PhaseArrays, pair: int) -> None:
    """Make the updates of prioritized sweeping that follow a real step with `pair`."""
    _enqueue(learner, agent, phase, pair)
    for _ in range(agent.planning_steps):
        if not learner.status[0].n_queued:
            break
        urgent = _dequeue(learner)
        if _row(phase, urgent) == UNAVAILABLE:
            continue
        state = learner.pairs[urgent].state
        _update(learner, agent, phase, state, urgent, _expected_target(learner, phase, urgent))
        index = learner.states[state].arrivals
        while index:
            arrival = learner.outcomes[index]
            if arrival.probability:
                _enqueue(learner, agent, phase, arrival.pair)
            index = arrival.next_arrival


@inline
def _expected_target(learner: Learner, phase: PhaseArrays, pair: int) -> float:
    target, index = 0.0, learner.pairs[pair].outcomes
    while index:
        outcome = learner.outcomes[index]
        value = learner.states[outcome.next_state].value
        target += outcome.probability * (outcome.reward + phase.discount * value)
        index = outcome.next_of_pair
    return target


@inline
def _enqueue(learner: Learner, agent: Settings, phase: PhaseArrays, pair: int) -> None:
    """Queue a pair by the size of its error, unless it already has a higher priority."""
    priority = abs(_expected_target(learner, phase, pair) - learner.q[pair])
    place = np.int64(learner.pairs[pair].place)
    if priority > (learner.queue[place].priority if place else agent.theta):
        if not place:
            learner.status[0].n_queued += 1
            place = learner.status[0].n_queued
        _sift_up(learner, place, priority, pair)


@inline
def _dequeue(learner: Learner) -> int:
    """Pop the heap's first pair. The hole sinks to a leaf, and the last entry fills it."""
    queue, status = learner.queue, learner.status[0]
    first, last = queue[1].pair, queue[status.n_queued]
    status.n_queued -= 1
    place = 1
    while 2 * place <= status.n_queued:
        child = 2 * place
        if child < status.n_queued:
            child += _precedes(queue[child + 1].priority, queue[child + 1].pair, queue, child)
        _put(learner, place, queue[child].priority, queue[child].pair)
        place = child
    _sift_up(learner, place, last.priority, last.pair)
    learner.pairs[first].place = 0
    return first


@inline
def _sift_up(learner: Learner, place: _Position, priority: float, pair: int) -> None:
    queue = learner.queue
    while place > 1 and _precedes(priority, pair, queue, place // 2):
        _put(learner, place, queue[place // 2].priority, queue[place // 2].pair)
        place //= 2
    _put(learner, place, priority, pair)


@inline
def _precedes(priority: float, pair: int, queue: RecordArray, place: _Position) -> bool:
    other = queue[place]
    return (priority > other.priority) | ((priority == other.priority) & (pair < other.pair))


@inline
def _put(learner: Learner, place: _Position, priority: float, pair: int) -> None:
    learner.queue[place].priority, learner.queue[place].pair = priority, pair
    learner.pairs[pair].place = place


# The numbering of pairs, and random numbers.


@inline
def _pair(phase: PhaseArrays, row: _Position) -> _Position:
    return phase.pairs[row] if phase.renumbered else row


@inline
def _row(phase: PhaseArrays, pair: _Position) -> _Position:
    return phase.rows[pair] if phase.renumbered else pair


@inline
def _draw(learner: Learner, cumulative: Floats, first: int, stop: int) -> np.int64:
    """Return an index in `first:stop`, drawn by bisection of running sums that end on 1."""
    low, high = np.int64(first), np.int64(stop - 1)
    uniform = _uniform(learner) if low < high else 0.0
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if cumulative[middle] <= uniform else (low, middle)
    return low


@inline
def _random_below(learner: Learner, count: int) -> np.uint32:
    return np.uint32(((_bits(learner) >> np.uint64(32)) * np.uint64(count)) >> np.uint64(32))


@inline
def _uniform(learner: Learner) -> float:
    return np.int64(_bits(learner) >> np.uint64(11)) * 2.0**-53


@inline
def _bits(learner: Learner) -> np.uint64:
    """Return the next output of SplitMix64, which is cheaper than a call to NumPy's generator."""
    status = learner.status[0]
    status.random += np.uint64(0x9E3779B97F4A7C15)
    bits = status.random
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))
