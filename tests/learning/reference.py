"""The six agents as a textbook writes them, on dictionaries. Only the random numbers are shared."""

import math
from collections import Counter, defaultdict
from functools import reduce
from operator import add

import numpy as np

from mdpkit import DynaQ, DynaQPlus, ExpectedSarsa, PrioritizedSweeping, Sarsa


def plain_sum(terms):
    """Left to right, as the kernels add. From Python 3.12, `sum` compensates its rounding."""
    return reduce(add, terms, 0.0)


class SplitMix64:
    def __init__(self, state):
        self.state = state

    def bits(self):
        z = self.state = (self.state + 0x9E3779B97F4A7C15) % 2**64
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        return z ^ z >> 31

    def uniform(self):
        return (self.bits() >> 11) / 2**53

    def choice(self, items):
        return items[(self.bits() >> 32) * len(items) >> 32]

    def weighted(self, chances):
        left = self.uniform()
        for item, chance in chances:
            left -= chance
            if left < 0:
                return item
        raise AssertionError("the chances do not sum to 1")

    def draw(self, chances):
        return chances[0][0] if len(chances) == 1 else self.weighted(chances)


class Reference:
    """One run of `steps` steps. A pair is (state, label); labels must be in sorted order."""

    def __init__(self, mdp, agent, *, steps, max_steps, memory, seed):
        sequence = np.random.SeedSequence(seed, spawn_key=(0,))
        self.rng = SplitMix64(int(sequence.generate_state(1, np.uint64)[0]))
        self.agent, self.memory, self.sign = agent, memory, mdp.objective.sign
        self.world, self.changes = mdp, {change.steps: change.world for change in mdp.changes}
        self.q = defaultdict(lambda: self.sign * agent.initial_q)
        self.q.update({(state, "-"): 0.0 for state in range(mdp.n_states)})
        self.updates, self.tries, self.tried_at = Counter(), Counter(), Counter()
        self.model, self.known, self.queue = defaultdict(dict), {}, {}
        self.rewards, self.episodes = [], []
        while len(self.rewards) < steps:
            self.episodes.append(self.episode(steps, max_steps))

    def episode(self, steps, max_steps):
        """Its length and return, and whether it was truncated."""
        self.follow_changes()
        state = self.rng.draw([(s, p) for s, p in enumerate(self.world.start) if p])
        pair, length, gain, weight = None, 0, 0.0, 1.0
        while not self.world.terminal[state] and length < max_steps and len(self.rewards) < steps:
            if self.follow_changes():
                continue
            if pair not in self.pairs(state):
                pair = self.choose(state)
            state, reward = self.act(pair)
            self.rewards.append(reward)
            length, gain, weight = length + 1, gain + weight * reward, weight * self.discount
            pair = self.learn(pair, state, self.sign * reward)
        return length, gain, not self.world.terminal[state]

    def follow_changes(self):
        before, self.world = self.world, self.changes.get(len(self.rewards), self.world)
        return self.world is not before

    @property
    def discount(self):
        return self.world.objective.discount

    def pairs(self, state):
        return [(state, label) for label in self.world.actions(state)]

    def allowed(self, pair):
        return pair in self.pairs(pair[0])

    def value(self, state):
        return max(self.q[pair] for pair in self.pairs(state))

    def choose(self, state):
        if self.rng.uniform() < self.agent.epsilon:
            return self.rng.choice(self.pairs(state))
        best = [pair for pair in self.pairs(state) if self.q[pair] == self.value(state)]
        return best[0] if len(best) == 1 else self.rng.choice(best)

    def act(self, pair):
        table = self.world.outcomes
        row = self.world.offsets[pair[0]] + self.pairs(pair[0]).index(pair)
        entries = range(table.offsets[row], table.offsets[row + 1])
        entry = self.rng.draw([(entry, table.probabilities[entry]) for entry in entries])
        return int(table.next_states[entry]), float(table.rewards[entry])

    def learn(self, pair, following, reward):
        """Returns the next pair, if the agent has had to choose it."""
        agent, intended, rest = self.agent, None, self.value(following)
        if isinstance(agent, Sarsa):
            intended = self.choose(following)
            rest = self.q[intended]
        if isinstance(agent, ExpectedSarsa):
            values = [self.q[other] for other in self.pairs(following)]
            rest = (1 - agent.epsilon) * rest + agent.epsilon * plain_sum(values) / len(values)
        if isinstance(agent, PrioritizedSweeping):
            self.observe(pair, (following, reward))
            self.sweep(pair)
            return None
        self.update(pair, reward + self.discount * rest)
        if isinstance(agent, DynaQ | DynaQPlus):
            self.observe(pair, (following, reward))
            self.replay()
        return intended

    def update(self, pair, target):
        self.updates[pair] += 1
        alpha = self.agent.alpha / self.updates[pair] ** self.agent.alpha_decay
        self.q[pair] += alpha * (target - self.q[pair])

    def observe(self, pair, outcome):
        known = self.known.setdefault(pair[0], [])
        imagined = self.pairs(pair[0]) if isinstance(self.agent, DynaQPlus) else [pair]
        known += [other for other in imagined if other not in known]
        self.tries[pair] += 1
        self.tried_at[pair] = len(self.rewards)
        rate, chances = 1 / min(self.tries[pair], self.memory), self.model[pair]
        for other, chance in chances.items():
            chances[other] = chance * (1 - rate) if chance * (1 - rate) > 1e-3 * rate else 0.0
        chances[outcome] = 1 - plain_sum(
            p for other, p in reversed(chances.items()) if other != outcome
        )

    def replay(self):
        states = [self.rng.choice(list(self.known)) for _ in range(self.agent.planning_steps)]
        for pair in [self.rng.choice(self.known[state]) for state in states]:
            following, reward = self.imagine(pair)
            if self.allowed(pair):
                self.update(pair, reward + self.discount * self.value(following))

    def imagine(self, pair):
        chances = [(outcome, p) for outcome, p in reversed(self.model[pair].items()) if p]
        following, reward = self.rng.draw(chances) if chances else (pair[0], 0.0)
        if isinstance(self.agent, DynaQPlus):
            reward += self.agent.kappa * math.sqrt(len(self.rewards) - self.tried_at[pair])
        return following, reward

    def expected(self, pair):
        chances = reversed(self.model[pair].items())
        return plain_sum(p * (reward + self.discount * self.value(s)) for (s, reward), p in chances)

    def enqueue(self, pair):
        error = abs(self.expected(pair) - self.q[pair])
        if error > self.queue.get(pair, self.agent.theta):
            self.queue[pair] = error

    def sweep(self, pair):
        self.enqueue(pair)
        for _ in range(self.agent.planning_steps):
            if not self.queue:
                return
            urgent = max(sorted(self.queue), key=self.queue.get)
            del self.queue[urgent]
            if self.allowed(urgent):
                self.update(urgent, self.expected(urgent))
                for earlier, chances in self.model.items():
                    if any(p and following == urgent[0] for (following, _), p in chances.items()):
                        self.enqueue(earlier)
